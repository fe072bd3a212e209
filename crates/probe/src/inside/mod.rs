//! What runs inside the job. Each module uses only those of the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `wrappers`, `runtime_threads` | What the library exports, and the code that calls arrive in |
//! | `imports`, `lookup` | Giving the program wrappers in place of the functions that it links to or looks up |
//! | `dispatch`, `poller` | Taking a call to its back end, and asking each back end what has ended |
//! | `cuda`, `opencl` | What each call means |
//! | `call`, `probe` | One call, and the state of the process. None exists until the first GPU call. |
//! | `progress`, `streams`, `failure`, `ledger`, `worker`, `threads`, `stack`, `store` | The parts of that state, with the back ends' tables |
//! | `bind`, `library`, `guests`, `objects`, `arch`, `cache`, `callback` | Tools |

mod arch;
mod bind;
mod cache;
mod call;
pub mod callback;
pub mod cuda;
mod dispatch;
mod failure;
mod guests;
mod imports;
mod ledger;
mod library;
mod lookup;
mod objects;
pub mod opencl;
mod poller;
mod probe;
mod progress;
mod runtime_threads;
mod stack;
mod store;
mod streams;
mod threads;
mod worker;
mod wrappers;

/// Keeps the compiler from taking the library's code for dead when Cargo builds the crate.
#[cfg(not(preload))]
#[doc(hidden)]
pub fn entry_points() -> [u64; 5] {
    [
        wrappers::dlsym as *const () as u64,
        wrappers::__gmon_start__ as *const () as u64,
        wrappers::constructor as *const () as u64,
        runtime_threads::pthread_create as *const () as u64,
        guests::__asan_default_options as *const () as u64,
    ]
}
