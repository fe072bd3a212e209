use std::ops::Range;

use model::profile::{ALL_TIME, Profile, Unit};

use crate::{json, perf_script};

fn folded(profile: &Profile) -> Vec<String> {
    let labels = profile.labels();
    let mut lines: Vec<_> = (profile.totals())
        .map(|(thread, stack, weight)| {
            let mut frames: Vec<_> =
                profile.stacks.frames(stack).map(|id| profile.stacks.location(id).label()).collect();
            frames.push((*labels[thread.0 as usize]).into());
            frames.reverse();
            format!("{} {weight}", frames.join(";"))
        })
        .collect();
    lines.sort();
    lines
}

fn of_json(text: &str, window: Range<u64>) -> Vec<String> {
    assert!(json::is_start(text.as_bytes()));
    folded(&json::read(text.as_bytes(), &window).unwrap())
}

fn trace(spans: &[(&str, f64, f64)]) -> String {
    let event = |(name, ts, dur): &(_, _, _)| {
        format!(r#"{{"ph":"X","name":"{name}","pid":1,"tid":"t","ts":{ts},"dur":{dur}}}"#)
    };
    format!("[{}]", spans.iter().map(event).collect::<Vec<_>>().join(","))
}

#[test]
fn spans_nest_in_any_order_and_a_window_cuts_them() {
    let text = trace(&[("b", 110.0, 30.0), ("c", 150.0, 50.0), ("a", 100.0, 100.0)]);
    assert_eq!(of_json(&text, ALL_TIME), ["t;a 20000", "t;a;b 30000", "t;a;c 50000"]);
    assert_eq!(of_json(&text, 30..60), ["t;a 10000", "t;a;b 10000", "t;a;c 10000"]);
}

#[test]
fn a_span_that_outlives_its_caller_keeps_its_time_and_rounding_makes_no_stack() {
    let annotated = trace(&[("main", 0.0, 100.0), ("enter", 0.0, 10.0), ("note", 5.0, 85.0), ("op", 20.0, 50.0)]);
    let expected =
        ["t;main 10000", "t;main;enter 5000", "t;main;enter;note 5000", "t;main;note 30000", "t;main;note;op 50000"];
    assert_eq!(of_json(&annotated, ALL_TIME), expected);
    let rounded = trace(&[("a", 0.0, 11.0), ("b", 10.0, 10.0), ("c", 15.0, 6.0)]);
    assert_eq!(of_json(&rounded, ALL_TIME), ["t;a 10000", "t;b 5000", "t;b;c 5000"]);
}

#[test]
fn spans_that_never_nest_are_refused() {
    let spans: Vec<_> = (0..5000).map(|index| ("a", f64::from(index) * 10.0, 1e5)).collect();
    assert!(json::read(trace(&spans).as_bytes(), &ALL_TIME).unwrap_err().to_string().contains("without nesting"));
}

#[test]
fn a_list_of_events_may_be_left_open_with_calls_unfinished() {
    let text = r#"[{"ph":"B","name":"a","tid":7,"ts":"1","args":"__stripped__"},{"ph":"B","name":"b","tid":7,"ts":1},
        {"ph":"E","tid":7,"ts":4,"args":null},{"ph":"X","name":"c","tid":8,"ts":5,"dur":6},"#;
    assert_eq!(of_json(text, ALL_TIME), ["thread 7;a 7000", "thread 7;a;b 3000", "thread 8;c 6000"]);
}

#[test]
fn a_kernel_stands_under_the_operator_that_launched_it() {
    let text = r#"{"traceEvents":[
        {"ph":"X","cat":"Trace","name":"PyTorch Profiler (0)","pid":"Spans","tid":"PyTorch Profiler","ts":0,"dur":99},
        {"ph":"X","cat":"gpu_user_annotation","name":"step","pid":0,"tid":7,"ts":20,"dur":50},
        {"ph":"X","cat":"kernel","name":"gemm","pid":0,"tid":7,"ts":20,"dur":40,"args":{"device":0,"stream":7,"correlation":5}},
        {"ph":"X","cat":"python_function","name":"a/b.py(3): f","pid":9,"tid":9,"ts":0,"dur":10},
        {"ph":"X","cat":"cuda_runtime","name":"launch","pid":9,"tid":9,"ts":2,"dur":4,"args":{"correlation":5}}]}"#;
    let expected =
        ["GPU 0 stream 7;f (b.py:3);launch;gemm 40000", "thread 9;f (b.py:3) 6000", "thread 9;f (b.py:3);launch 4000"];
    assert_eq!(of_json(text, ALL_TIME), expected);
}

#[test]
fn speedscope_s_units_and_events_become_one_time() {
    let file = |profiles: &str| {
        format!(r#"{{"profiles":[{profiles}],"shared":{{"frames":[{{"name":"a"}},{{"name":"b"}}]}}}}"#)
    };
    let sampled = r#"{"name":"s","unit":"seconds","samples":[[0,1],[0]],"weights":[0.002,0.001]}"#;
    let evented = r#"{"name":"e","unit":"milliseconds","events":[{"type":"O","at":1,"frame":0},
        {"type":"O","at":2,"frame":1},{"type":"C","at":4.5,"frame":1},{"type":"C","at":5,"frame":0}]}"#;
    let expected = ["e;a 1500000", "e;a;b 2500000", "s;a 1000000", "s;a;b 2000000"];
    assert_eq!(of_json(&file(&format!("{sampled},{evented}")), ALL_TIME), expected);
    assert_eq!(of_json(&file(&sampled.replace("seconds", "none")), ALL_TIME), ["s;a 1", "s;a;b 2"]);
    assert_eq!(of_json(&file(&sampled.replace("[0,1]", r#"[0.0,"1"]"#)), ALL_TIME), expected[2..]);
    for damaged in [sampled.replace("[0]", "[2]"), sampled.replace(",0.001", ""), evented.replace("4.5", "1.5")] {
        assert!(json::read(file(&damaged).as_bytes(), &ALL_TIME).unwrap_err().to_string().contains("damaged"));
    }
}

fn of_perf(text: &str) -> Profile {
    assert!(perf_script::is_start(text.as_bytes()), "{text}");
    perf_script::read(text.as_bytes(), &ALL_TIME).unwrap()
}

#[test]
fn perf_s_fields_may_be_any_and_names_may_hold_anything() {
    let frames = "\tffffffff81000000 read+0x5 ([kernel.kallsyms])\n  read.c:1\n\t 4005d0 f(void (*)(int))+0x1f (/a b/c (deleted))\n\
                  \t  4005d0 g (inlined)\n\t7f00 [unknown] (/lib/libc.so.6)\n\n";
    for heading in ["io 2  7/8 [001] 5.000001:  10 cpu-clock:u: ", "io 2 8 5.1: cycles:", "io 2 8", "io 2 8 10 cycles:"]
    {
        let text = format!("# comment\n{heading}\n{frames}");
        for text in [text.clone(), text.replace('\n', "\r\n"), text.replace('\t', "    ")] {
            assert_eq!(folded(&of_perf(&text)), ["io 2;[libc.so.6];g;f(void (*)(int));read_[k] 1"], "{text}");
        }
    }
}

#[test]
fn perf_s_samples_weigh_their_periods_and_other_events_are_left_out() {
    let text = "  dd 8 5.1: 1 cpu_core/cycles/P: 400 a+0x1 (/dd)\n  dd 8 5.2: 99 cpu_atom/cycles/P: 500 b (/dd)\n\
                  dd 8 5.2: PERF_RECORD_EXIT(8:8):(7:7)\n  dd 8 5.3: 7 faults: 500 b (/dd)\n";
    let profile = of_perf(text);
    assert_eq!((folded(&profile), profile.measure.unit), (vec!["dd;a 1".into(), "dd;b 99".into()], Unit::Events));
    assert_eq!((profile.duration_us, profile.quality.notices.len()), (100_000, 1));
    assert!(!perf_script::is_start(b"main;a 1\n  add 2\n") && !perf_script::is_start(b"v 1.2: x;f 3\n"));
}
