//! A dump's values. They lie side by side and name each other by place, so that no depth of nesting needs a stack.

use std::borrow::Cow;

/// A dump of 100,000 entries has about this many.
pub const MOST_VALUES: usize = 16 << 20;
/// How many of a dictionary's keys are searched for one. PyTorch's entries have about twenty.
const MOST_SEARCHED: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Value<'a> {
    /// `None`, and whatever the dumps have no use for.
    Nothing,
    Integer(i64),
    Text(Cow<'a, str>),
    /// A tuple too.
    List(Vec<u32>),
    /// Each key, then its value.
    Dictionary(Vec<u32>),
}

#[derive(Debug, Default)]
pub struct Tree<'a> {
    pub values: Vec<Value<'a>>,
    pub root: u32,
}

#[derive(Clone, Copy)]
pub struct Node<'t>(&'t Tree<'t>, &'t Value<'t>);

impl<'a> Tree<'a> {
    /// Nothing once it is full.
    pub fn add(&mut self, value: Value<'a>) -> Option<u32> {
        self.values.push(value);
        (self.values.len() <= MOST_VALUES).then(|| self.values.len() as u32 - 1)
    }

    pub fn root(&self) -> Node<'_> {
        self.node(self.root)
    }

    fn node(&self, place: u32) -> Node<'_> {
        Node(self, self.values.get(place as usize).unwrap_or(&Value::Nothing))
    }
}

impl<'t> Node<'t> {
    pub fn integer(self) -> Option<i64> {
        if let Value::Integer(number) = self.1 { Some(*number) } else { None }
    }

    pub fn text(self) -> Option<&'t str> {
        if let Value::Text(text) = self.1 { Some(text) } else { None }
    }

    pub fn is_list(self) -> bool {
        matches!(self.1, Value::List(_))
    }

    /// Empty for anything but a list.
    pub fn items(self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator {
        let places = if let Value::List(places) = self.1 { &places[..] } else { &[] };
        places.iter().map(move |&place| self.0.node(place))
    }

    /// Empty for anything but a dictionary.
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let places = if let Value::Dictionary(places) = self.1 { &places[..] } else { &[] };
        places.chunks_exact(2).map(move |pair| (self.0.node(pair[0]), self.0.node(pair[1])))
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.pairs().take(MOST_SEARCHED).find(|pair| pair.0.text() == Some(key)).map(|pair| pair.1)
    }
}
