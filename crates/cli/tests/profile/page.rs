//! The flame graph, in Chromium.

use crate::exports::{rank, ranks_with_a_straggler};
use crate::*;

const FILES: &str = r#"
printf 'main;work;wide 84000\nmain;work;speck_a 1\nmain;work;zone;speck_b 1\nmain;rest;[waiting: nap] 15000\n' >wall
printf 'idler;poll;[waiting: poll] 100000\nmain;%sdeepest 998\n' "$(yes 'again;' | head -80 | tr -d '\n')" >>wall
printf 't;f (a.py:9) 30\nt;g (a.py:21) 70\n' >new; printf 't;f (a.py:8) 60\nt;g (a.py:20) 30\nt;<b>old</b> 10\n' >old
held() { echo '{"bytes":'$1',"frames":[{"kind":"native","function":"take","module":"job","file":"src/job.c","line":'$2',
  "inlined":false,"found_by":"cfi"}]}'; }
echo '{"schema":1,"allocations":['"$(held 1500000 12),$(held 500000 20)"']}' >memory"#;

#[test]
fn the_page_zooms_searches_filters_compares_and_keeps_names_as_text() {
    if lacks_program("chromium") || lacks_program("python3") {
        return;
    }
    let scratch = Scratch::new();
    let _ = [rank(&scratch, 0, 500), rank(&scratch, 1, 500), rank(&scratch, 0, 750)];
    ranks_with_a_straggler(&scratch);
    scratch.shell(FILES);
    for arguments in [
        "0-500.data 1-500.data -o ranks.html",
        "0-500.data --base 0-750.data -o comparison.html",
        "rank-0.data rank-1.data rank-2.data -o straggler.html",
        "wall -o wall.html",
        "new --base old -o edited.html",
        "memory -o memory.html",
    ] {
        succeed(stallscope(&["report"]).args(arguments.split(' ')).current_dir(scratch.path("")));
    }
    scratch.shell("python3 -B \"$REPO/tests/programs/profile/check_page.py\"");
}
