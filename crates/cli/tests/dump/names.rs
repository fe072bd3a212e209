//! Where names come from, and that none is ever wrong.

use std::net::TcpListener;

use super::*;

const CHAIN: [&str; 4] = ["leaf", "middle", "outer", "main"];

fn own_frames(dump: &Value) -> Vec<&Value> {
    threads(dump)[0]["frames"].as_array().unwrap().iter().filter(|frame| frame["module"] == "shapes").collect()
}

#[test]
fn a_stripped_function_never_takes_its_neighbours_name() {
    let scratch = Scratch::new();
    let target = shape(&mut Command::new(scratch.compile(SHAPES, "-s -rdynamic")), "plain");
    let dump = dump(&target, &[]);
    let names: Vec<_> = own_frames(&dump).iter().map(|frame| frame["function"].as_str()).collect();
    assert_eq!(names, [None, None, None, Some("main"), Some("_start")]);
    let offset = own_frames(&dump)[0]["offset"].as_u64().unwrap();
    assert!(succeed(&mut stallscope(&["dump", &target.pid()])).contains(&format!("shapes+{offset:#x}\n")));
}

#[test]
fn lines_come_from_any_version_and_compression_of_dwarf() {
    let scratch = Scratch::new();
    let source = std::fs::read_to_string(repository(SHAPES)).unwrap();
    let line = source.lines().position(|line| line.starts_with("FRAME outer")).unwrap() + 1;
    for (flags, afterwards) in [
        ("-gdwarf-4", ":"),
        ("-gdwarf-5 -gz", ":"),
        ("-g -flto", ":"),
        ("-g -gsplit-dwarf", ":"),
        ("-g", "objcopy --compress-debug-sections=zstd shapes"),
        ("-g", "objcopy --compress-debug-sections=zlib-gnu shapes"),
    ] {
        let program = scratch.compile(SHAPES, flags);
        scratch.shell(afterwards);
        let dump = dump(&shape(&mut Command::new(program), "plain"), &[]);
        let outer = own_frames(&dump)[2];
        assert_eq!((outer["function"].as_str(), outer["line"].as_u64()), (Some("outer"), Some(line as u64)), "{flags}");
        assert!(outer["file"].as_str().unwrap().ends_with("dump/shapes.c"));
    }
}

#[test]
fn a_replaced_binary_and_a_stale_debug_file_are_not_believed() {
    let scratch = Scratch::new();
    let target = shape(unprivileged(&mut Command::new(scratch.compile(SHAPES, ""))), "plain");
    scratch.shell(&format!(
        "gcc -O0 -g -Dleaf=impostor -pthread -o new \"$REPO/{SHAPES}\"; cp new shapes.debug; mv new shapes"
    ));
    let dump_as_user = json(scratch.unprivileged_stallscope().args(["dump", "--json", &target.pid()]));
    assert_whole(&threads(&dump_as_user)[0], &CHAIN, "replaced");

    let program = scratch.compile(SHAPES, "-s");
    scratch.shell("objcopy --add-gnu-debuglink=shapes.debug shapes");
    let dump = dump(&shape(&mut Command::new(program), "plain"), &[]);
    assert!(own_frames(&dump).iter().all(|frame| frame["function"].is_null()));
}

#[test]
fn a_deleted_library_is_read_from_memory_without_privilege() {
    let scratch = Scratch::new();
    scratch.shell(&format!(
        "gcc -O2 -shared -fPIC -Dmain=entry -o libshapes.so \"$REPO/{SHAPES}\"
         echo 'int entry(int, char **); int main(int c, char **v) {{ return entry(c, v) + 1; }}' > main.c
         gcc -O2 -o main main.c -L. -lshapes -Wl,-rpath,\"$PWD\""
    ));
    let target = shape(unprivileged(&mut Command::new(scratch.path("main"))), "plain");
    scratch.shell("rm libshapes.so");
    let as_user = json(scratch.unprivileged_stallscope().args(["dump", "--json", &target.pid()]));
    assert_whole(&threads(&as_user)[0], &["entry", "main"], "as a user");
    assert!(as_user["processes"][0]["notices"][0].as_str().unwrap().contains("libshapes.so was deleted"));
    if !lacks_root() {
        assert_whole(&threads(&dump(&target, &[]))[0], &["leaf", "middle", "outer", "entry", "main"], "as root");
    }
}

#[test]
fn a_container_is_read_from_outside_under_our_ids() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile(SHAPES, "-g -static");
    scratch.shell(
        "id=$(readelf -n shapes | sed -n 's/.*Build ID: //p'); folder=root/usr/lib/debug/.build-id/$(echo $id | cut -c1-2)
         mkdir -p $folder; objcopy --only-keep-debug shapes root/symbols; ln -s /symbols $folder/$(echo $id | cut -c3-).debug
         strip -o root/shapes shapes",
    );
    let mut command = Command::new("unshare");
    let target =
        shape(command.args(["-mpf", "--kill-child", "--root"]).arg(scratch.path("root")).arg("/shapes"), "thread");
    wait_until("both threads sleep", || {
        dump(&target, &["--tree"])["processes"][1]["threads"][0]["wait"]["on"]["via"] == "join"
    });
    let dump = dump(&target, &["--tree"]);
    let [main, worker] = &dump["processes"][1]["threads"].as_array().unwrap()[..] else { panic!("{dump}") };
    assert_whole(worker, &["leaf", "middle", "outer", "worker"], "contained");
    assert!(worker["tid"].as_u64().unwrap() > 2);
    assert_eq!(main["wait"]["on"]["holders"][0]["thread"], worker["tid"]);
}

#[test]
fn debuginfod_supplies_names_and_a_dead_server_only_a_notice() {
    let scratch = Scratch::new();
    scratch.compile(SHAPES, "-g");
    scratch.shell(
        "folder=served/buildid/$(readelf -n shapes | sed -n 's/.*Build ID: //p'); mkdir -p $folder
         objcopy --only-keep-debug shapes $folder/debuginfo; strip shapes",
    );
    let target = shape(&mut Command::new(scratch.path("shapes")), "plain");
    let ask = |port: &str| {
        let mut command = stallscope(&["dump", "--json", &target.pid()]);
        command
            .env("DEBUGINFOD_URLS", format!("http://127.0.0.1:{port}/"))
            .env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"));
        json(command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1"))
    };
    // A listener that takes the request and hangs up.
    let broken = TcpListener::bind("127.0.0.1:0").unwrap();
    let broken_port = broken.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || broken.incoming().for_each(drop));
    assert!(ask(&broken_port)["processes"][0]["notices"].to_string().contains("debuginfod at"));

    let mut command = Command::new("python3");
    command.args(["-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]).current_dir(scratch.path("served"));
    let mut server = Target::spawn(command.stderr(std::process::Stdio::null()));
    let banner = server.line();
    assert_whole(&threads(&ask(banner.split(' ').nth(5).unwrap()))[0], &CHAIN, "downloaded");
    assert_whole(&threads(&ask(&broken_port))[0], &CHAIN, "cached");
}
