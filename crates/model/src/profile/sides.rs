//! What a file holds that may be a comparison.

use super::parts::Sample;
use super::whole::Profile;

pub struct Sides {
    pub now: Profile,
    pub base: Option<Profile>,
}

impl Sides {
    /// `now` has no weight yet. The base shares its threads and stacks, and is absent if it has no samples.
    pub fn new(mut now: Profile, samples: Vec<Sample>, of_base: Vec<Sample>) -> Self {
        let mut base = (!of_base.is_empty()).then(|| now.clone());
        samples.into_iter().for_each(|sample| now.add(sample));
        if let Some(base) = &mut base {
            base.quality.notices.clear();
            of_base.into_iter().for_each(|sample| base.add(sample));
        }
        Self { now, base }
    }
}

impl From<Profile> for Sides {
    fn from(now: Profile) -> Self {
        Self { now, base: None }
    }
}
