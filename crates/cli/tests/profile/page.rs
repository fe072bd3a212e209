//! The HTML page, in Chromium.

use crate::exports::rank;
use crate::*;

#[test]
fn the_page_zooms_searches_filters_and_keeps_names_as_text() {
    if lacks_program("chromium") || lacks_program("python3") {
        return;
    }
    let scratch = Scratch::new();
    let files = [rank(&scratch, 0, 500), rank(&scratch, 1, 500)];
    let (page, comparison) = (scratch.path("page.html"), scratch.path("comparison.html"));
    succeed(stallscope(&["report", "-o"]).arg(&page).args(&files));
    succeed(stallscope(&["report", "-o"]).arg(&comparison).arg(&files[0]).arg("--base").arg(rank(&scratch, 0, 750)));
    succeed(
        Command::new("python3")
            .arg("-B")
            .arg(repository("tests/programs/profile/check_page.py"))
            .args([page, comparison]),
    );
}
