//! The job's time, shared out.

use std::rc::Rc;

use super::bottleneck::Cause;
use super::cast::Part;
use super::states::State;
use super::suppliers::Suppliers;

#[derive(Clone)]
pub struct Item {
    /// Who spends the time and where. Its weight is a share of the job's time.
    pub part: Part,
    /// What the time counts as, which may differ from what its stack says.
    pub state: State,
    pub behind: Behind,
}

#[derive(Clone)]
pub enum Behind {
    Nobody,
    Suppliers(Rc<Suppliers>),
    /// The thread makes its own batches.
    OwnLoading,
    Latecomers(Rc<Lateness>),
    /// All ranks wait together.
    Communication,
}

pub struct Lateness {
    pub cause: Cause,
    /// What the latecomers do that the others do not.
    pub parts: Vec<Part>,
}

/// The weights add up to one, unless it is empty.
pub type Cost = Vec<Item>;

impl Item {
    pub fn new(part: Part, state: State) -> Self {
        Self { part, state, behind: Behind::Nobody }
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self { part: Part { weight: self.part.weight * factor, ..self.part }, ..self.clone() }
    }
}

pub fn total<'a>(items: impl IntoIterator<Item = &'a Item>) -> f64 {
    items.into_iter().map(|item| item.part.weight).sum()
}

/// Makes the weights add up to `sum`.
pub fn rescale(items: &mut [Item], sum: f64) {
    let factor = sum / total(&*items).max(f64::MIN_POSITIVE);
    items.iter_mut().for_each(|item| item.part.weight *= factor);
}
