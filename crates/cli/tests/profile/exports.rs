//! Each format, read back by somebody else's reader where there is one.

use model::profile::*;
use model::recording::{Start, Writer};

use crate::*;

pub const MARKUP: &str = "</script><img src=x onerror=alert(1)>;a&b";

/// One rank's ten seconds at 100 Hz: in `early` for this many samples, and then in `late`.
pub fn rank(scratch: &Scratch, rank: u32, early: u64) -> PathBuf {
    let path = scratch.path(&format!("{rank}-{early}.data"));
    let start = Start { measure: Measure::samples("CPU time", Some(10_000_000)), started_at_ms: 1 };
    let mut writer = Writer::new(std::fs::File::create(&path).unwrap(), &start).unwrap();
    let command = vec!["run".into(), "<i>job</i>".into()];
    let process = Process {
        pid: 7,
        host: format!("host{rank}"),
        rank: Some(rank),
        name: "run".into(),
        command,
        ..Process::default()
    };
    let process = writer.add_process(&process);
    let thread = writer.add_thread(&Thread::named(process, 7, &format!("<u>{rank}</u>")));
    let outer = writer.stacks.push(StackId::EMPTY, &Location::new(Kind::Native, MARKUP));
    for tick in 0..1000 {
        let stack =
            writer.stacks.push(outer, &Location::new(Kind::Native, if tick < early { "early" } else { "late" }));
        writer.add(Sample { time_us: tick * 10_000, weight: 1, thread, stack });
    }
    writer.finish(10_000_000).unwrap();
    path
}

fn report(file: &Path, options: &str) -> String {
    succeed(stallscope(&["report"]).arg(file).args(options.split(' ')).current_dir(file.parent().unwrap()))
}

#[test]
fn folded_text_selects_times_and_reads_back() {
    let scratch = Scratch::new();
    let file = rank(&scratch, 0, 500);
    let outer = format!("<u>0</u>;{}", MARKUP.replace(';', ":"));
    let text = report(&file, "--format folded --from 4 --to 5500ms");
    assert_eq!(text, format!("{outer};early 100\n{outer};late 50\n"));
    std::fs::write(scratch.path("saved.txt"), text.replace('\n', "\r\n\r\n")).unwrap();
    assert_eq!(report(&scratch.path("saved.txt"), "--format folded"), text);
}

#[test]
fn a_base_shows_what_has_grown() {
    let scratch = Scratch::new();
    rank(&scratch, 0, 900);
    let text = report(&rank(&scratch, 0, 500), "--base 0-900.data");
    let line = |name| text.lines().find(|line| line.ends_with(name)).unwrap();
    assert!(line("late").contains("+40.0") && line("early").contains("-40.0"), "{text}");
    assert!(text.contains("Compared with 0-900.data") && line("late").contains("1.0 s  5.0 s"), "{text}");
    let selected = report(&scratch.path("0-500.data"), "--base 0-900.data --to 4s --format folded");
    assert!(selected.ends_with(";early 400 400\n") && selected.lines().count() == 1, "{selected}");
}

/// Rank 2 loses 5 s in one function, and half a second in another.
pub fn ranks_with_a_straggler(scratch: &Scratch) -> [PathBuf; 3] {
    [0, 1, 2].map(|number| {
        let mut profile =
            model::recording::read(std::fs::File::open(rank(scratch, number, 0)).unwrap(), ALL_TIME).unwrap();
        let file = std::fs::File::create(scratch.path(&format!("rank-{number}.data"))).unwrap();
        let mut writer = Writer::new(file, &Start { measure: profile.measure, started_at_ms: 0 }).unwrap();
        writer.add_process(&profile.processes[0]);
        let thread = writer.add_thread(&profile.threads.remove(0));
        let (training, decoding) = if number == 2 { (350, 600) } else { (300, 100) };
        for (name, weight) in [("train", training), ("decode", decoding), ("ncclAllReduce", 1000 - training - decoding)]
        {
            let stack = writer.stacks.push(StackId::EMPTY, &Location::new(Kind::Native, name));
            writer.add(Sample { time_us: 0, weight, thread, stack });
        }
        writer.finish(10_000_000).unwrap();
        scratch.path(&format!("rank-{number}.data"))
    })
}

#[test]
fn recordings_of_ranks_merge_and_name_the_straggler() {
    let scratch = Scratch::new();
    let text = succeed(stallscope(&["report"]).args(ranks_with_a_straggler(&scratch)));
    assert!(text.contains("The other 500.0 ms of its extra 5.5 s"), "{text}");
    assert!(text.contains("Straggler: rank 2 on host2") && text.contains("It loses 5.0 s in decode"), "{text}");
}

#[test]
fn go_reads_the_pprof() {
    if lacks_program("go") {
        return;
    }
    let scratch = Scratch::new();
    report(&rank(&scratch, 0, 750), "-o out.pprof");
    let text = scratch.shell("HOME=$PWD go tool pprof -top -symbolize=none out.pprof");
    let line = |name| text.lines().find(|line| line.ends_with(name)).unwrap_or_else(|| panic!("{text}"));
    assert!(line("early").contains("7.50s 75.00%") && line(MARKUP).contains("10s"), "{text}");
}

#[test]
fn the_svg_is_well_formed_and_keeps_names_as_text() {
    if lacks_program("python3") {
        return;
    }
    let scratch = Scratch::new();
    report(&rank(&scratch, 0, 750), "-o out.svg");
    let titles = scratch.shell(
        "python3 -c 'import xml.etree.ElementTree as E; [print(t.text) for t in E.parse(\"out.svg\").findall(\".//{*}title\")]'",
    );
    assert!(
        titles.contains(&format!("{MARKUP} (10.0 s, 100.00%)")) && titles.contains("early (7.5 s, 75.00%)"),
        "{titles}"
    );
}

#[test]
fn the_firefox_profile_has_every_sample() {
    let scratch = Scratch::new();
    let profile: serde_json::Value =
        serde_json::from_str(&report(&rank(&scratch, 0, 750), "--format firefox")).unwrap();
    let thread = &profile["threads"][0];
    assert_eq!((&thread["name"], &thread["samples"]["length"]), (&"rank 0: run".into(), &1000.into()));
    assert!(thread["stringArray"].as_array().unwrap().contains(&MARKUP.into()));
    // The viewer draws the timeline as high as this is against the time since the sample before.
    assert_eq!(thread["samples"]["threadCPUDelta"].as_array().unwrap()[1..], [10_000; 999]);
}
