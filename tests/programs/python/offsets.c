// Prints, from an interpreter's own headers, every offset in stallscope's table of layouts.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_pystate.h>

#define V PY_MINOR_VERSION
#if V >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if V >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif
#if V >= 14
#include <internal/pycore_genobject.h>
#include <internal/pycore_interpframe.h>
#endif

#define VALUE(name, value) printf("%s %zu\n", #name, (size_t)(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))

int main(void) {
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(interpreter_sys, PyInterpreterState, sysdict);
#if V >= 11
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#if V >= 12
    FIELD(interpreter_gil, PyInterpreterState, ceval.gil);
#else
    FIELD(runtime_gil, _PyRuntimeState, ceval.gil);
#endif
#if V >= 9
    FIELD(interpreter_gc, PyInterpreterState, gc);
#else
    FIELD(runtime_gc, _PyRuntimeState, gc);
#endif
    FIELD(gc_collecting, struct _gc_runtime_state, collecting);
#if V >= 13
    FIELD(published_interpreter_gc, _Py_DebugOffsets, interpreter_state.gc);
    FIELD(published_gc_collecting, _Py_DebugOffsets, gc.collecting);
#endif
    FIELD(gil_holder, struct _gil_runtime_state, last_holder);
    FIELD(gil_locked, struct _gil_runtime_state, locked);
    VALUE(gil_size, sizeof(struct _gil_runtime_state));

    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_interpreter, PyThreadState, interp);
    FIELD(thread_ident, PyThreadState, thread_id);
#if V <= 10
    FIELD(thread_frame, PyThreadState, frame);
#elif V >= 13
    FIELD(thread_frame, PyThreadState, current_frame);
#endif
#if V == 10
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(cframe_previous, CFrame, previous);
#elif V == 11 || V == 12
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(cframe_frame, _PyCFrame, current_frame);
#endif

#if V <= 10
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    FIELD(frame_globals, PyFrameObject, f_globals);
    FIELD(frame_slots, PyFrameObject, f_localsplus);
    FIELD(frame_block_count, PyFrameObject, f_iblock);
    FIELD(frame_block_level, PyFrameObject, f_blockstack[0].b_level);
#if V <= 9
    FIELD(frame_stack_top, PyFrameObject, f_stacktop);
#else
    FIELD(frame_stack_top, PyFrameObject, f_stackdepth);
    FIELD(generator_state, PyFrameObject, f_state);
#endif
#else
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_globals, _PyInterpreterFrame, f_globals);
    FIELD(frame_slots, _PyInterpreterFrame, localsplus);
#if V <= 12
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if V == 11
    FIELD(frame_mark, _PyInterpreterFrame, is_entry);
#else
    FIELD(frame_mark, _PyInterpreterFrame, owner);
#endif
#if V <= 13
    FIELD(frame_stack_top, _PyInterpreterFrame, stacktop);
#else
    FIELD(frame_stack_top, _PyInterpreterFrame, stackpointer);
#endif
#endif

    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(code_stack_size, PyCodeObject, co_stacksize);
#if V <= 9
    FIELD(code_lines, PyCodeObject, co_lnotab);
#else
    FIELD(code_lines, PyCodeObject, co_linetable);
#endif
#if V <= 10
    FIELD(code_variables, PyCodeObject, co_varnames);
    FIELD(code_cell_variables, PyCodeObject, co_cellvars);
    FIELD(code_free_variables, PyCodeObject, co_freevars);
    FIELD(code_bytecode, PyCodeObject, co_code);
#else
    FIELD(code_variables, PyCodeObject, co_localsplusnames);
    FIELD(code_handlers, PyCodeObject, co_exceptiontable);
    FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
#endif
#if V >= 12
    FIELD(code_serial, PyCodeObject, co_version);
#endif
#if V >= 14 && defined(Py_GIL_DISABLED)
    FIELD(code_thread_copies, PyCodeObject, co_tlbc);
#endif

    FIELD(object_type, PyObject, ob_type);
    VALUE(object_body, sizeof(PyObject));
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(type_size, PyTypeObject, tp_basicsize);
    FIELD(type_flags, PyTypeObject, tp_flags);
    FIELD(type_dict_offset, PyTypeObject, tp_dictoffset);
    FIELD(type_shared_keys, PyHeapTypeObject, ht_cached_keys);
    FIELD(string_state, PyASCIIObject, state);
    PyASCIIObject narrow = {.state.kind = 1};
    unsigned state;
    memcpy(&state, &narrow.state, sizeof state);
    VALUE(string_kind_shift, __builtin_ctz(state));
    VALUE(string_ascii, sizeof(PyASCIIObject));
    VALUE(string_compact, sizeof(PyCompactUnicodeObject));
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(tuple_items, PyTupleObject, ob_item);
    FIELD(list_items, PyListObject, ob_item);
    FIELD(dict_keys, PyDictObject, ma_keys);
    FIELD(dict_values, PyDictObject, ma_values);
    FIELD(set_mask, PySetObject, mask);
    FIELD(set_table, PySetObject, table);
    FIELD(function_closure, PyFunctionObject, func_closure);
#if V >= 11
    FIELD(values_items, PyDictValues, values);
    FIELD(generator_state, PyGenObject, gi_frame_state);
    FIELD(generator_frame, PyGenObject, gi_iframe);
#endif
#if V >= 14
    VALUE(thread_size, sizeof(PyThreadState));
    VALUE(thread_tail_tasks, offsetof(_PyThreadStateImpl, asyncio_tasks_head) - sizeof(PyThreadState));
#endif

#if V >= 13
    FIELD(published_runtime_interpreters, _Py_DebugOffsets, runtime_state.interpreters_head);
    FIELD(published_interpreter_next, _Py_DebugOffsets, interpreter_state.next);
    FIELD(published_interpreter_threads, _Py_DebugOffsets, interpreter_state.threads_head);
    FIELD(published_interpreter_sys, _Py_DebugOffsets, interpreter_state.sysdict);
    FIELD(published_interpreter_gil, _Py_DebugOffsets, interpreter_state.ceval_gil);
    FIELD(published_thread_size, _Py_DebugOffsets, thread_state.size);
    FIELD(published_thread_frame, _Py_DebugOffsets, thread_state.current_frame);
    FIELD(published_thread_ident, _Py_DebugOffsets, thread_state.thread_id);
#endif
}
