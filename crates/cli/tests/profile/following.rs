//! Threads, processes and libraries come and go while they are sampled.

use crate::*;

#[test]
fn threads_forks_and_an_exec_from_a_thread() {
    let scratch = Scratch::new();
    cases(&scratch);
    for method in methods() {
        succeed(&mut record(&scratch, stallscope(&[]), &format!("--method {method} --rate 500 -- ./cases family")));
        let profile = Folded::of(&scratch.path("out.data"));
        profile.assert_path(&["in_thread", "in_thread"]);
        profile.assert_path(&["cases", "main", "in_child"]);
        profile.assert_path(&["exe", "main", "after_exec"]);
    }
}

#[test]
fn a_library_in_the_place_of_an_unloaded_one_has_its_own_names() {
    let scratch = Scratch::new();
    cases(&scratch);
    scratch.shell(
        "for name in first other; do
        gcc -O2 -shared -fPIC -DWORK=${name}_plugin -o $name.so \"$REPO/tests/programs/profile/plugin.c\"; done",
    );
    let addresses =
        succeed(&mut record(&scratch, stallscope(&[]), "--rate 999 -- ./cases plugins ./first.so ./other.so"));
    assert_eq!(addresses.lines().next(), addresses.lines().nth(1));
    let profile = Folded::of(&scratch.path("out.data"));
    for plugin in ["first_plugin", "other_plugin"] {
        assert!((profile.share(&["burn"], &["main", "run", plugin, "burn"]) - 50.0).abs() < 10.0, "{profile}");
    }
}

#[test]
fn a_reused_id_is_another_process() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    cases(&scratch);
    succeed(&mut record(&scratch, stallscope(&[]), "--rate 500 -- ./cases reuse"));
    let profile = Folded::of(&scratch.path("out.data"));
    profile.assert_path(&["first", "main", "first_bearer"]);
    profile.assert_path(&["cases", "main", "second_bearer"]);
}

#[test]
fn a_process_outlives_its_first_thread() {
    let scratch = Scratch::new();
    cases(&scratch);
    for method in methods() {
        succeed(&mut record(&scratch, stallscope(&[]), &format!("--method {method} --rate 500 -- ./cases leaderless")));
        Folded::of(&scratch.path("out.data")).assert_path(&["late_work", "late_work", "after_main"]);
    }
}

#[test]
fn children_that_are_there_already_come_with_tree() {
    let scratch = Scratch::new();
    cases(&scratch);
    let shell = Target::ready(Command::new("sh").args(["-c", "./cases server; :"]).current_dir(scratch.path("")));
    for (options, expected) in [("--rate 500", false), ("--rate 500 --tree", true)] {
        succeed(&mut record(&scratch, stallscope(&[]), &format!("{options} --duration 0.5 -p {}", shell.pid())));
        assert_eq!(Folded::of(&scratch.path("out.data")).count(&["pool_worker"]) > 0, expected, "{options}");
    }
}

#[test]
fn threads_that_live_for_less_than_a_period_are_owned_up_to_and_cost_their_parent_nothing() {
    let scratch = Scratch::new();
    cases(&scratch);
    let output = record(&scratch, stallscope(&[]), "--rate 100 -- ./cases short-lives").output().unwrap();
    assert!(stderr(&output).contains("of the CPU time is missing"), "{}", stderr(&output));
    let profile = Folded::of(&scratch.path("out.data"));
    assert!(profile.count(&["main"]) >= 35, "{profile}");
}
