//! Jobs on three hosts, each a set of namespaces with a real sshd and a real slurmd.

use crate::*;

/// Open MPI settings for hosts that share two processors, a /tmp and no fabric.
const MPI: [(&str, &str); 5] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_btl", "tcp,self"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

struct Cluster {
    _namespaces: Target,
    login: String,
    scratch: Scratch,
}

impl Cluster {
    fn start(with: &str) -> Option<Self> {
        if lacks_root() || ["/usr/sbin/sshd", "srun", "ip", "mpicc"].into_iter().any(lacks_program) {
            return None;
        }
        let scratch = Scratch::new();
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--pid", "--uts", "--mount", "--fork", "--kill-child", "--mount-proc"]);
        unshare.arg(repository("tests/programs/cluster/cluster.sh")).arg(scratch.path("")).arg(with);
        let namespaces = Target::ready(&mut unshare);
        let login = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", namespaces.pid())).unwrap();
        Some(Self { _namespaces: namespaces, login: login.trim().into(), scratch })
    }

    /// A command on the login host.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.login, "--net", "--pid", "--uts", "--mount"]);
        command.arg(format!("--wdns={}", text(&self.scratch.path("")))).args(words).envs(MPI);
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    fn why(&self, arguments: &[&str]) -> Command {
        self.command(&[&[BINARY, "why"], arguments].concat())
    }

    fn mpi_job(&self) -> String {
        self.scratch.shell("mpicc -O2 -o mpi_job \"$REPO/tests/programs/cluster/mpi_job.c\"");
        text(&self.scratch.path("mpi_job")).into()
    }

    /// Submits a batch script for all three nodes, and returns the job's id.
    fn submit(&self, options: &str, script: &str) -> String {
        let mut sbatch = self.command(&["sbatch", "--parsable", "--nodes=3", "--output=log-%j", "--wrap", script]);
        succeed(sbatch.args(options.split_whitespace())).trim().into()
    }

    fn wait_for_log(&self, job: &str, word: &str, times: usize) {
        let log = || std::fs::read_to_string(self.scratch.path(&format!("log-{job}"))).unwrap_or_default();
        wait_until(&format!("job {job} prints {word}"), || log().matches(word).count() >= times);
    }

    /// What a saved snapshot takes for ranks: the host, the program and the rank.
    fn ranks_in(&self, file: &str) -> Value {
        let dump = json(&mut stallscope(&["dump", "--json", text(&self.scratch.path(file))]));
        let ranks = dump["processes"].as_array().unwrap().iter().filter(|process| !process["rank"].is_null());
        ranks.map(|process| json!([process["host"], process["name"], process["rank"]])).collect()
    }

    /// The host stays up, and its packets go nowhere.
    fn cut_off(&self, node: u8) {
        succeed(&mut self.command(&["ip", "link", "set", &format!("port{node}"), "nomaster"]));
    }
}

#[track_caller]
fn assert_blames(verdict: &str, rank: u32, host: &str) {
    let verdict: Value = serde_json::from_str(verdict).unwrap();
    let culprit = &verdict["culprits"][0];
    assert_eq!(
        json!([verdict["verdict"], culprit["rank"], culprit["host"]]),
        json!(["stuck", rank, host]),
        "{verdict}"
    );
}

#[test]
fn the_guilty_rank_is_named_over_ssh_and_a_silent_host_is_a_finding() {
    let Some(cluster) = Cluster::start("") else { return };
    let mut job = Target::spawn(&mut cluster.command(&["mpirun", "--host", "node1,node2,node3", &cluster.mpi_job()]));
    while job.line() != "HUNG" {}

    assert_blames(&succeed(&mut cluster.why(&["--hosts", "node[1-3]", "--json", "--save", "job.snap"])), 1, "node2");
    assert_blames(&succeed(&mut stallscope(&["why", "--json", text(&cluster.scratch.path("job.snap"))])), 1, "node2");

    cluster.scratch.shell(r"printf '# the job\r\nnode1 slots=8\r\n\r\nroot@node2 slots=8\r\nnode3\r\n' > hostfile");
    let shown = succeed(&mut cluster.why(&["--hosts", "hostfile", "--match", "mpi_job"]));
    assert!(shown.lines().next().unwrap().contains("rank 1") && shown.contains("load_shard"), "{shown}");

    let via = ["--via", "ssh -l root {host}", "--remote-path", BINARY];
    assert_blames(&succeed(cluster.why(&["--hosts", "node1,node2,node3", "--json"]).args(via)), 1, "node2");

    // As for logins that start in tmux, with a dashboard's port forwarded.
    let login =
        "RemoteCommand tmux attach\nRequestTTY force\nLocalForward 6006 localhost:6006\nExitOnForwardFailure yes";
    cluster.scratch.shell(&format!("cp ssh_config plain; echo '{login}' >> ssh_config"));
    assert_blames(&succeed(&mut cluster.why(&["--hosts", "node[1-3]", "--json"])), 1, "node2");
    cluster.scratch.shell("cat plain > ssh_config");

    let hostile = "x'; touch $HOME/ran; '$(touch $HOME/ran)`touch $HOME/ran`\"";
    for route in [&via[..], &[]] {
        let (_, errors) = ending(1, cluster.why(&["--hosts", "node1", "--match", hostile]).args(route));
        assert!(errors.contains(hostile) && !cluster.scratch.path("ran").exists(), "{errors}");
    }

    cluster.cut_off(3);
    let (verdict, errors) = ending(3, &mut cluster.why(&["--hosts", "node[1-3]", "--json", "--timeout", "15"]));
    assert!(errors.contains("node3") && verdict.contains("node3"), "{errors}{verdict}");
    assert_eq!(serde_json::from_str::<Value>(&verdict).unwrap()["culprits"][0]["rank"], 1, "{verdict}");
}

#[test]
fn the_guilty_rank_is_named_under_slurm() {
    let Some(cluster) = Cluster::start("slurm") else { return };
    let script = format!("srun --mpi=pmix {}", cluster.mpi_job());
    let (job, queued) = (cluster.submit("--exclusive", &script), cluster.submit("", "true"));
    cluster.wait_for_log(&job, "HUNG", 1);

    // As from inside another job.
    assert_blames(
        &succeed(cluster.why(&["--slurm-job", &job, "--json"]).env("SLURM_NTASKS_PER_NODE", "8")),
        1,
        "node2",
    );
    assert!(ending(1, &mut cluster.why(&["--slurm-job", &queued])).1.contains("is pending"));
    assert!(ending(1, &mut cluster.why(&["--slurm-job", "999"])).1.contains("does not know job 999"));

    cluster.cut_off(2);
    let (shown, _) = ending(3, &mut cluster.why(&["--slurm-job", &job, "--timeout", "15"]));
    assert!(shown.starts_with("STUCK: 2 of 3 ranks wait for rank 1") && shown.contains("Not read: node2"), "{shown}");
}

#[test]
fn rank_0_is_the_task_and_not_the_scripts_srun_however_gpus_were_asked_for() {
    let Some(cluster) = Cluster::start("slurm") else { return };
    let script = format!("srun --mpi=pmix --ntasks=3 {} 0", cluster.mpi_job());
    for gpus in ["--gpus=6", "--ntasks=3 --gpus-per-task=2", "--gres=gpu:1 --cpus-per-gpu=2 --mem-per-gpu=400"] {
        let job = cluster.submit(gpus, &script);
        cluster.wait_for_log(&job, "HUNG", 1);
        assert_blames(&succeed(&mut cluster.why(&["--slurm-job", &job, "--json", "--save", "job.snap"])), 0, "node1");
        let ranks = json!([["node1", "mpi_job", 0], ["node2", "mpi_job", 1], ["node3", "mpi_job", 2]]);
        assert_eq!(cluster.ranks_in("job.snap"), ranks, "{gpus}");
        succeed(&mut cluster.command(&["scancel", &job]));
    }
}

#[test]
fn a_task_that_overwrites_its_environment_is_found() {
    let Some(cluster) = Cluster::start("slurm") else { return };
    cluster.scratch.compile("tests/programs/cluster/retitled.c", "");
    let job = cluster.submit("", "export RUN=7; srun ./retitled");
    cluster.wait_for_log(&job, "ready", 3);
    let ranks = json!([["node1", "retitled", 0], ["node2", "retitled", 1], ["node3", "retitled", 2]]);
    for way in [&["--slurm-job", &job][..], &["--hosts", "node[1-3]"], &["--hosts", "node[1-3]", "--env", "RUN=7"]] {
        succeed(cluster.why(way).args(["--save", "job.snap"]));
        assert_eq!(cluster.ranks_in("job.snap"), ranks, "{way:?}");
    }
    succeed(&mut cluster.command(&["scancel", &job]));

    let job = cluster.submit("", "srun env --ignore-environment ./retitled");
    cluster.wait_for_log(&job, "ready", 3);
    succeed(&mut cluster.why(&["--slurm-job", &job, "--save", "job.snap"]));
    let dump = json(&mut stallscope(&["dump", "--json", text(&cluster.scratch.path("job.snap"))]));
    assert_eq!(each(&dump["processes"], "name").to_string().matches("retitled").count(), 3);
}

#[test]
fn an_ssh_from_before_remote_command_still_serves() {
    let (scratch, target) = (Scratch::new(), Target::ready(&mut stepper()).settled());
    let ssh = r#"case "$*" in *RemoteCommand*) echo "command-line: line 0: Bad configuration option: remotecommand" >&2; exit 255;; esac
        for last; do :; done; eval "$last""#;
    std::fs::write(scratch.path("text"), format!("#!/bin/sh\n{ssh}")).unwrap();
    scratch.shell("install text ssh");
    let verdict = json(stallscope(&["why", &target.pid(), "--hosts", "old", "--json"]).env("PATH", scratch.path("")));
    assert_eq!(verdict["verdict"], "deadlock");
}

#[cfg(feature = "torch-tests")]
#[test]
fn the_guilty_rank_of_a_torchrun_job_is_named() {
    let Some(cluster) = Cluster::start("") else { return };
    let (torchrun, script) = (tool("torch/bin/torchrun"), repository("tests/programs/cluster/torch_job.py"));
    let start = |node: u32| {
        let options = format!("--nnodes=3 --nproc-per-node=2 --master-addr=node1 --node-rank={}", node - 1);
        Target::spawn(&mut cluster.command(&["ssh", &format!("node{node}"), text(&torchrun), &options, text(&script)]))
    };
    let mut nodes = [1, 2, 3].map(start);
    while nodes[1].line() != "HUNG" {}
    assert_blames(&succeed(&mut cluster.why(&["--hosts", "node[1-3]", "--json"])), 3, "node2");
}

/// The template stands in for a host here: it runs the far side on this machine, on a process that is named.
#[test]
fn a_host_that_hangs_or_babbles_spoils_nothing() {
    let target = Target::ready(&mut stepper()).settled();
    let via = r#"sh -c 'case $0 in good) exec "$@";; mute) exec sleep 60;; cut) "$@" | head -c 40;; *) echo lost >&2;; esac' {host}"#;
    let mut why = stallscope(&["why", &target.pid(), "--hosts", "mute,cut,good,gone", "--json", "--timeout", "10"]);
    let (verdict, errors) = ending(3, why.args(["--via", via, "--remote-path", BINARY]));
    let verdict: Value = serde_json::from_str(&verdict).unwrap();
    assert_eq!(json!([verdict["verdict"], each(&verdict["culprits"], "host")]), json!(["deadlock", ["good", "good"]]));
    assert_eq!(each(&verdict["failures"], "host"), json!(["mute", "cut", "gone"]));
    assert!(["no answer in 10", "cut off", "lost"].iter().all(|reason| errors.contains(reason)), "{errors}");
}

#[test]
fn an_interrupt_gives_up_on_a_silent_host_and_keeps_the_others() {
    let (scratch, target) = (Scratch::new(), Target::ready(&mut stepper()).settled());
    // One host is asked at a time, so the first has answered when the second is reached.
    let via = r#"sh -c 'test $0 = good && exec "$@"; kill -TERM $PPID; exec sleep 600' {host}"#;
    let mut why = stallscope(&["why", &target.pid(), "--hosts", "good,mute,last", "--fanout", "1", "--timeout", "1h"]);
    why.args(["--via", via, "--remote-path", BINARY, "--save", text(&scratch.path("job.snap"))]);
    let (shown, errors) = ending(3, &mut why);
    assert!(shown.starts_with("DEADLOCK") && errors.matches("interrupted").count() == 2, "{shown}{errors}");
    assert_eq!(ending(3, &mut stallscope(&["why", text(&scratch.path("job.snap"))])).0, shown);
}

#[test]
fn what_could_be_code_or_an_option_is_wrong_usage() {
    for arguments in [
        &["--hosts=a;b"][..],
        &["--hosts=-oProxyCommand=x"],
        &["--hosts=a", "--remote-path=$(x)"],
        &["--hosts=a", "--via=no placeholder"],
        &["--slurm-job=1;x"],
    ] {
        ending(2, stallscope(&["why"]).args(arguments).env("PATH", "/nonexistent"));
    }
}

#[cfg(feature = "torch-tests")]
#[test]
fn the_guilty_rank_of_an_nccl_job_is_named_across_hosts() {
    let Some(cluster) = Cluster::start("") else { return };
    let (folder, programs) = (cluster.scratch.path(""), repository("tests/programs/torch"));
    let (folder, programs, python) = (text(&folder), text(&programs), tool("torch/bin/python"));
    let settings = format!("STAND_IN_FOLDER={folder} STORE=file://{folder}/store WORLD_SIZE=4 OMP_NUM_THREADS=1");
    let python = format!("{settings} {programs}/with-stand-in {} -B", text(&python));
    cluster.scratch.shell(&format!("{python} -c pass"));
    let start = |(rank, node)| {
        let command = format!("RANK={rank} {python} {programs}/nccl_hang.py groups 2");
        Target::spawn(&mut cluster.command(&["ssh", node, &command]))
    };
    let mut ranks: Vec<_> = ["node1", "node1", "node2", "node3"].into_iter().enumerate().map(start).collect();
    while ranks[2].line() != "READY" {}
    let verdict = succeed(&mut cluster.why(&["--hosts", "node[1-3]", "--duration", "3s", "--json"]));
    assert_blames(&verdict, 2, "node2");
    assert!(verdict.contains("\"tensor\""), "{verdict}");
}
