//! What is read from real PyTorch.

use serde_json::json;

use crate::*;

#[test]
fn ranks_collectives_and_the_owing_worker_are_read() {
    let scratch = Scratch::new();
    let start =
        |rank| Target::spawn(script(&tool("torch/bin/python"), "torch_job.py").arg(rank).arg(scratch.path("store")));
    let (mut waiting, mut starved) = (start("0"), start("1"));
    let worker: u32 = starved.line().parse().unwrap();
    waiting.line();

    wait_until("both ranks are in place", || {
        let [waiting, starved] = [&waiting, &starved].map(|target| dump(&target.pid()));
        let ranks =
            [&waiting, &starved].map(|dump| json!([dump["processes"][0]["rank"], dump["processes"][0]["world_size"]]));
        assert_eq!(ranks, [json!([0, 2]), json!([1, 2])]);
        let [waiting, starved] = [&waiting, &starved].map(|dump| &named(dump, "MainThread")["python"]);
        waiting["collective"] == "all_reduce"
            && waiting["counters"] == json!([{"function": "train", "name": "step", "value": 3}])
            && starved["wait"]["name"] == "batch 3"
            && starved["wait"]["owner"] == json!({"process": worker})
    });
}
