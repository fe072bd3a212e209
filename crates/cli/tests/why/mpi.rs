//! A real Open MPI job, whose ranks spin while they wait.

use super::*;

fn job(scratch: &Scratch, kind: &str) -> Target {
    let mut command = Command::new("mpirun");
    command.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "4",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "pml",
        "ob1",
    ]);
    command.args(["--mca", "oob_tcp_if_include", "lo"]).env("TMPDIR", scratch.path(""));
    Target::ready(command.args(["setpriv", "--pdeathsig", "KILL"]).arg(scratch.path("ranks")).arg(kind))
}

#[test]
fn the_guilty_rank_is_named_and_a_healthy_job_has_none() {
    if lacks_program("mpirun") {
        return;
    }
    let scratch = Scratch::new();
    scratch.shell("mpicc -O2 -g -o ranks \"$REPO/tests/programs/why/ranks.c\"");
    for (kind, function) in [("sleeps", "load_shard"), ("receives", "MPI_Recv")] {
        let job = job(&scratch, kind);
        let diagnosis = until_hung(|| why(&job.pid()));
        assert_eq!((&diagnosis["verdict"], list(&diagnosis, "culprits").len()), (&"stuck".into(), 1), "{diagnosis:#}");
        assert_eq!(diagnosis["culprits"][0]["rank"], 2);
        let text = succeed(&mut stallscope(&["why", &job.pid()]));
        assert!(text.starts_with("STUCK: 3 of 4 ranks wait for rank 2") && text.lines().count() <= 25, "{text}");
        assert!(text.contains("ranks 0,1,3  MPI_Allreduce") && text.contains(function), "{text}");

        let dump = succeed(&mut stallscope(&["dump", "--tree", &job.pid()]));
        assert!(
            dump.lines().next().unwrap().contains("(rank 2)") && dump.contains("Departs from ranks 0,1,3"),
            "{dump}"
        );
    }
    assert_eq!(why(&job(&scratch, "healthy").pid())["verdict"], "progressing");
}
