//! Ways to read JSON that is long, or that each tool writes in its own way.

use std::fmt;
use std::io::{self, BufReader, Read};
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::Value;

/// Takes a list item by item, so that the list is never in memory.
pub trait Sink {
    type Item: for<'de> Deserialize<'de>;

    fn take(&mut self, item: Self::Item);
}

pub struct Feed<'a, S>(pub &'a mut S);

impl<'de, S: Sink> Visitor<'de> for Feed<'_, S> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(item) = list.next_element()? {
            self.0.take(item);
        }
        Ok(())
    }
}

pub fn streamed<'de, D: Deserializer<'de>, S: Sink + Default>(input: D) -> Result<Option<S>, D::Error> {
    let mut sink = S::default();
    input.deserialize_seq(Feed(&mut sink)).map(|()| Some(sink))
}

/// An object, or the default where null, a text or a list stands in its place.
pub fn object<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    input.deserialize_any(Object(PhantomData))
}

struct Object<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Object<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| T::default())
    }

    fn visit_str<E>(self, _: &str) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }
}

/// A number, also where it is in quotes.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

/// The parser holds a whole text in memory, and a small gzipped file can have one of gigabytes.
pub fn short_texts<R: Read>(input: R) -> BufReader<ShortTexts<R>> {
    BufReader::with_capacity(1 << 16, ShortTexts { input, since_quote: 0 })
}

pub struct ShortTexts<R> {
    input: R,
    since_quote: usize,
}

impl<R: Read> Read for ShortTexts<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.since_quote = if buffer[..length].contains(&b'"') { 0 } else { self.since_quote + length };
        match self.since_quote > 512 << 20 {
            true => Err(io::Error::other("it has a text or a list of numbers of over 512 MiB, which is the limit")),
            false => Ok(length),
        }
    }
}

/// A number in a field of its own: whole or not, in quotes or not.
#[derive(Clone, Copy, Default)]
pub struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

impl Visitor<'_> for Number {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a number")
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self, E> {
        Ok(Self(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(Self(number as f64))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        number.map(Self).ok_or_else(|| E::invalid_type(Unexpected::Str(text), &self))
    }
}

/// A place in a list. What is no whole number from zero on is in no list.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "Number")]
pub struct Index(pub u32);

impl From<Number> for Index {
    fn from(Number(number): Number) -> Self {
        Self(if f64::from(number as u32) == number { number as u32 } else { u32::MAX })
    }
}
