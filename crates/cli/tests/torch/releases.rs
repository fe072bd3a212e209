//! Other releases of PyTorch, which `scripts/test --torch-full` installs.

use crate::*;

const RELEASES: [&str; 3] = ["torch-2.8", "torch", "torch-2.16"];

#[test]
fn the_recorder_of_each_release_is_read() {
    for release in RELEASES {
        for (mode, guilty) in [("groups", "1"), ("skipped", "2")] {
            let mut command = Job::on_stand_in(release, "nccl_hang.py", &[mode, guilty]);
            let job = Job::start(command.env("TORCH_FR_BUFFER_SIZE", "2000"));
            let diagnosis = job.assert_blames(guilty.parse().unwrap(), "all_reduce #");
            assert_eq!(diagnosis["notices"], json!([]), "{release}");
            let edge = list(&diagnosis, "waits").iter().find(|edge| edge["via"] == "collective").unwrap();
            assert_eq!(edge["sizes"], "Float[1]", "{release}");
            for dumps in job.dumps() {
                assert_blames(&why(dumps), guilty.parse().unwrap(), "all_reduce #");
            }
        }
    }
}

#[test]
fn the_table_agrees_with_the_headers_of_each_release() {
    for release in RELEASES {
        let (scratch, python) = (Scratch::new(), tool(release).join("bin/python"));
        let ask = "import torch; print(torch.__version__, torch.__path__[0])";
        let answer = succeed(Command::new(python).args(["-c", ask]));
        let (version, folder) = answer.trim().split_once(' ').unwrap();
        let offsets = runtimes::torch::layout::Layout::of(version).unwrap().in_headers();
        let check = |(expression, offset)| format!("static_assert({expression} == {offset});\n");
        let head = "#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>\n\
            using Recorder = c10d::FlightRecorder<c10::Event>;\nusing Entry = Recorder::Entry;\n";
        std::fs::write(
            scratch.path("layout.cpp"),
            head.to_owned() + &offsets.into_iter().map(check).collect::<String>(),
        )
        .unwrap();
        scratch.shell(&format!("g++ -std=c++20 -w -fsyntax-only -fno-access-control -I{folder}/include -I{folder}/include/torch/csrc/api/include layout.cpp"));
    }
}
