//! Where the weight of a profile lies, and how that differs between profiles and between ranks.

mod call_tree;
mod counterparts;
mod ranks;

pub use call_tree::{Base, Block, CallTree, FunctionWeight, Label, Node, Row, Weights};
pub use ranks::{Loss, RankTime, Ranks, Straggler};
