//! Dumps in JSON, read into the same values as pickles.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::error::{Error, TOO_MANY_VALUES};
use super::tree::{MOST_VALUES, Tree, Value};

pub fn parse(bytes: &[u8]) -> Result<Tree<'_>, Error> {
    let (mut tree, mut input) = (Tree::default(), serde_json::Deserializer::from_slice(bytes));
    match Builder(&mut tree).deserialize(&mut input).and_then(|root| input.end().map(|()| root)) {
        Ok(root) => Ok(Tree { root, ..tree }),
        Err(_) if tree.values.len() > MOST_VALUES => Err(TOO_MANY_VALUES),
        Err(error) if error.is_eof() => Err(Error::Cut),
        Err(error) => Err(Error::Corrupt(error.to_string())),
    }
}

struct Builder<'t, 'a>(&'t mut Tree<'a>);

impl<'a> Builder<'_, 'a> {
    fn add<E: de::Error>(self, value: Value<'a>) -> Result<u32, E> {
        self.0.add(value).ok_or_else(|| E::custom("full"))
    }
}

impl<'a> DeserializeSeed<'a> for Builder<'_, 'a> {
    type Value = u32;

    fn deserialize<D: de::Deserializer<'a>>(self, input: D) -> Result<u32, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Builder<'_, 'a> {
    type Value = u32;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<u32, E> {
        self.add(Value::Nothing)
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<u32, E> {
        self.add(Value::Nothing)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<u32, E> {
        self.add(Value::Integer(flag.into()))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<u32, E> {
        self.add(Value::Integer(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<u32, E> {
        self.add(number.try_into().map_or(Value::Nothing, Value::Integer))
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'a str) -> Result<u32, E> {
        self.add(Value::Text(Cow::Borrowed(text)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u32, E> {
        self.add(Value::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<u32, A::Error> {
        let places =
            std::iter::from_fn(|| items.next_element_seed(Builder(self.0)).transpose()).collect::<Result<_, _>>()?;
        self.add(Value::List(places))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut pairs: A) -> Result<u32, A::Error> {
        let mut places = Vec::new();
        while let Some(key) = pairs.next_key_seed(Builder(self.0))? {
            places.extend([key, pairs.next_value_seed(Builder(self.0))?]);
        }
        self.add(Value::Dictionary(places))
    }
}
