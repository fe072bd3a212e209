//! Other tools' profiles, which scripts/sample-profiles has had them write, and files that are no profile.

use std::process::Output;

use serde_json::Value;

use crate::*;

const PHASES: [&str; 3] = ["large", "medium", "small"];
/// Each file, and what has 60%, 30% and 10% in it.
const SAMPLES: [(&str, [&str; 3]); 7] = [
    ("py-spy.speedscope.json", PHASES),
    ("py-spy.trace.json", PHASES),
    ("py-spy.folded", PHASES),
    ("torch.trace.json", PHASES),
    ("torch.trace.json", ["phase_large", "phase_medium", "phase_small"]),
    ("perf.script", ["shallow_path", "medium_path", "deep_path"]),
    ("go.pprof", ["main.large", "main.medium", "main.small"]),
];

fn samples() -> Scratch {
    let scratch = Scratch::new();
    scratch.shell("cp \"$REPO\"/tests/samples/profiles/* .; gunzip -k *.gz");
    scratch
}

fn run(scratch: &Scratch, line: &str) -> Output {
    stallscope(&[]).args(line.split(' ')).current_dir(scratch.path("")).output().unwrap()
}

#[track_caller]
fn text(scratch: &Scratch, line: &str) -> String {
    let output = run(scratch, line);
    assert!(output.status.success(), "{line}: {}", stderr(&output));
    stdout(&output)
}

fn folded(scratch: &Scratch, name: &str) -> Folded {
    Folded::parse(&text(scratch, &format!("report {name} --format folded")))
}

#[track_caller]
fn assert_split(profile: &Folded, names: [&str; 3]) {
    let counts = names.map(|name| profile.count(&[name]) as f64);
    for (count, truth) in counts.iter().zip([60.0, 30.0, 10.0]) {
        assert!((100.0 * count / counts.iter().sum::<f64>() - truth).abs() <= 3.0, "{names:?} {counts:?}:\n{profile}");
    }
}

#[test]
fn each_has_its_known_split_gzipped_or_not_and_after_an_export() {
    let scratch = samples();
    for (file, names) in SAMPLES {
        assert_split(&folded(&scratch, file), names);
        assert_eq!(folded(&scratch, file).0, folded(&scratch, &format!("{file}.gz")).0, "{file}");
        for export in ["out.pb.gz", "out.folded.gz"] {
            text(&scratch, &format!("report {file} -o {export}"));
            assert_split(&folded(&scratch, export), names);
        }
    }
    assert!(folded(&scratch, "torch.trace.json").share(&["phase_large"], &["phase_large", "aten::mm"]) > 80.0);
}

#[test]
fn text_from_windows_reads_alike() {
    let scratch = samples();
    for file in ["py-spy.speedscope.json", "py-spy.folded", "perf.script"] {
        let saved = std::fs::read_to_string(scratch.path(file)).unwrap().replace('\n', "\r\n");
        let wide: Vec<u8> = format!("\u{feff}{saved}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [format!("\u{feff}{saved}").into_bytes(), wide] {
            std::fs::write(scratch.path("saved"), bytes).unwrap();
            assert_eq!(folded(&scratch, "saved").0, folded(&scratch, file).0, "{file}");
        }
    }
}

#[test]
fn fractions_and_two_counts_come_back_as_they_went() {
    let scratch = Scratch::new();
    for lines in ["t;a 0.3\nt;b 0.125\n", "t;a 1 5\nt;gone 3 0\nt;level 2 0.5 1\n"] {
        std::fs::write(scratch.path("in"), lines).unwrap();
        assert_eq!(text(&scratch, "report in --format folded"), lines);
    }
    let document: Value = serde_json::from_str(&text(&scratch, "report in --json")).unwrap();
    assert_eq!([&document["schema"], &document["total"], &document["base"]["total"]], [1.0, 6.0, 4.5]);
    assert_eq!([&document["functions"][0]["self"], &document["functions"][0]["base"]["self"]], [5.0, 1.0]);
    assert!(text(&scratch, "report in").contains("Only in the base: gone (3 samples)"));
}

#[test]
fn a_file_of_the_wrong_kind_is_named_with_the_command_that_reads_it() {
    let scratch = samples();
    scratch.shell(
        r#"cp "$REPO/tests/samples/snapshot-v1.snap" snap; gunzip <snap >plain; head -c 900 perf.script.gz >cut
        printf '\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\4\0\r' >core; echo '{"entries": []}' >dump; echo 'Dear all,' >letter"#,
    );
    text(&scratch, "report go.pprof -o page.html");
    for (line, words) in [
        ("report snap", "a snapshot; read it with `stallscope why"),
        ("report plain", "a snapshot"),
        ("report core", "a core file; read it with `stallscope dump"),
        ("report dump", "Flight Recorder; read it with `stallscope why"),
        ("report page.html", "a web page"),
        ("report cut", "cut short"),
        ("report letter", "line 1 ends in `all,`"),
        ("report go.pprof --from 1s", "no times"),
        ("why go.pprof.gz", "a pprof profile; read it with `stallscope report"),
        ("why torch.trace.json", "`stallscope report"),
        ("dump py-spy.folded", "folded stacks"),
        ("gpu memory snap", "a snapshot"),
    ] {
        let output = run(&scratch, line);
        assert!(output.status.code() == Some(1) && stderr(&output).contains(words), "{line}: {}", stderr(&output));
    }
    scratch.shell("gzip <snap >twice; cat plain plain >joined; cat snap snap >joined.gz");
    for (file, packed) in [("plain", "snap"), ("twice", "snap"), ("joined", "joined.gz")] {
        assert_eq!(text(&scratch, &format!("why {file}")), text(&scratch, &format!("why {packed}")));
    }
}

#[test]
fn cut_and_damaged_files_never_panic() {
    let scratch = samples();
    for (file, _) in SAMPLES {
        let mut bytes = std::fs::read(scratch.path(file)).unwrap();
        bytes.truncate(20_000);
        for at in (0..bytes.len()).step_by(bytes.len() / 60) {
            let mut damaged = bytes.clone();
            damaged[at] = if at % 2 == 0 { b'9' } else { !damaged[at] };
            for input in [&bytes[..at], &damaged] {
                assert!(std::panic::catch_unwind(|| fuzz::imported(input)).is_ok(), "{file} at {at}");
            }
        }
    }
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let scratch = Scratch::new();
    scratch.shell("yes 'a;b 1' | head -9999 >huge; truncate -s 5G huge");
    assert!(stderr(&run(&scratch, "report huge")).contains("over 4 GiB"));
}
