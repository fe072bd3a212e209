//! Saved snapshots, judged again. `scripts/add-replay` adds one, with the answer that it got.

use super::*;

#[test]
fn every_snapshot_of_the_corpus_gets_its_answer() {
    let answers = std::fs::read_to_string(repository("tests/replay/answers.txt")).unwrap();
    let answer = |line: &str| {
        let name = line.split(' ').next().unwrap();
        let diagnosis = why(repository(&format!("tests/replay/{name}.snap")).to_str().unwrap());
        let culprits = list(&diagnosis, "culprits").iter().map(|culprit| format!(" {}", culprit["tid"]));
        format!("{name} {}{}", diagnosis["verdict"].as_str().unwrap(), culprits.collect::<String>())
    };
    let wrong: Vec<_> = answers.lines().map(|line| (line, answer(line))).filter(|(line, now)| line != now).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(answers.lines().count() + 1, std::fs::read_dir(repository("tests/replay")).unwrap().count());
}
