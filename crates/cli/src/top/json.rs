//! `top --json`: a document on a line for each window, and one for what is left at the end.

use std::io::{self, Read, Write};
use std::time::Duration;

use analysis::profile::CallTree;
use capture::sampler::Sampler;
use model::recording::Reader;
use report::profile::json::Document;

use crate::output;

const STEP: Duration = Duration::from_millis(100);

pub fn stream(
    sampler: &mut Sampler<impl Write>,
    reader: &mut Reader<impl Read>,
    window: Duration,
) -> anyhow::Result<()> {
    let (mut goes_on, mut is_first) = (true, true);
    while goes_on {
        goes_on = !sys::signals::asked_to_finish() && sampler.step(STEP)?;
        if !goes_on {
            sampler.finish()?;
        }
        while reader.read_chunk()? {}
        let profile = &mut reader.profile;
        let is_full = u128::from(profile.span_us()) >= window.as_micros();
        if is_full || !goes_on && (is_first || profile.total() > 0) {
            let (tree, mut out) = (CallTree::new(profile, None, false, runtimes::LEXICON), io::stdout().lock());
            match output::write_json(&mut out, &Document::new(profile, &tree)) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written?,
            }
            profile.forget_before(profile.duration_us + 1);
            is_first = false;
        }
    }
    Ok(())
}
