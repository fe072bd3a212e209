//! Feeds eight hours of samples through the recording's writer: 16 busy threads at 99 Hz, in 50,000 distinct stacks.
//!
//! Every stack is equally likely, which is the worst case for the file's size. bench/profile runs this.

use std::fs::File;

use stallscope_model::profile::*;
use stallscope_model::recording::{Start, Writer};

const RATE: u64 = 99;

fn main() -> std::io::Result<()> {
    let path = std::env::args_os().nth(1).expect("usage: eight_hours FILE");
    let start = Start { measure: Measure::samples("CPU time", Some(1_000_000_000 / RATE)), started_at_ms: 0 };
    let mut writer = Writer::new(File::create(path)?, &start)?;
    let process = writer.add_process(&Process { pid: 1, name: "eight_hours".into(), ..Process::default() });
    let threads: Vec<_> =
        (1..=16).map(|tid| writer.add_thread(&Thread::named(process, tid, &format!("worker-{tid}")))).collect();
    let mut state = 1u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % below
    };

    // Each stack leaves an earlier one somewhere, and goes on to a depth of 20 to 50.
    let name = |number| Location::new(Kind::Native, format!("service::module_{}::function_{number}", number % 97));
    let functions: Vec<_> = (0..20_000).map(|number| writer.stacks.location_id(&name(number))).collect();
    let mut paths: Vec<Vec<LocationId>> = vec![functions[..20].to_vec()];
    while paths.len() < 50_000 {
        let mut path = paths[random(paths.len() as u64) as usize].clone();
        let depth = 20 + random(31) as usize;
        path.truncate(1 + random(depth as u64 - 1) as usize);
        path.resize_with(depth, || functions[random(20_000) as usize]);
        paths.push(path);
    }

    let mut stacks = vec![None; paths.len()];
    for tick in 0..8 * 3600 * RATE {
        let time_us = tick * 1_000_000 / RATE;
        for &thread in &threads {
            let index = random(50_000) as usize;
            let stack = *stacks[index].get_or_insert_with(|| {
                paths[index].iter().fold(StackId::EMPTY, |stack, &frame| writer.stacks.call(stack, frame))
            });
            writer.add(Sample { time_us, weight: 1, thread, stack });
        }
        // As often as the sampler flushes.
        if tick % 75 == 74 {
            assert!(writer.flush(time_us)?.is_none());
        }
        if (tick + 1) % (3600 * RATE) == 0 {
            let status = std::fs::read_to_string("/proc/self/status")?;
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("").trim();
            println!("hour {}: peak memory {peak}, file {} bytes", (tick + 1) / (3600 * RATE), writer.bytes_written());
        }
    }
    writer.finish(8 * 3600 * 1_000_000)
}
