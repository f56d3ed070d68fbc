//! A value, written in the canonical form (docs/format.md).
//!
//! This is a serializer of its own because JSON cannot tell a struct's `None`, which a later
//! deploy may add and so must not count, from a `null` that the client meant. And the map order
//! and number precision of serde_json's `Value` depend on features that any crate can turn on.

use serde::{Serialize, ser};

use super::spelling;
use crate::error::Error;

/// Marks that no JSON text holds.
pub(super) const SKIPPED: u8 = 1;
pub(super) const NONE: u8 = 2;

#[derive(Default)]
pub(super) struct Writer {
    pub text: Vec<u8>,
    /// Writes a `HashSet` in sorted order.
    sorts_sets: bool,
    /// Writes a struct's blank fields, as `SKIPPED` or `NONE`.
    marks_blanks: bool,
    pub met_set: bool,
    pub met_blank: bool,
    /// The parts of every compound that is still open.
    parts: Vec<Part>,
    scratch: Vec<u8>,
}

/// Where in the text an element or a member lies.
struct Part {
    start: usize,
    value: usize,
    end: usize,
}

impl Writer {
    pub fn write(
        value: &impl Serialize,
        sorts_sets: bool,
        marks_blanks: bool,
    ) -> Result<Self, Error> {
        let text = Vec::with_capacity(128);
        let mut writer = Self { text, sorts_sets, marks_blanks, ..Self::default() };
        value.serialize(&mut writer).map_err(|Failed(error)| *error)?;
        Ok(writer)
    }

    #[inline]
    fn raw(&mut self, text: &str) -> Written {
        self.text.extend_from_slice(text.as_bytes());
        Ok(Wrote::Value)
    }

    #[inline]
    fn json(&mut self, value: &(impl Serialize + ?Sized)) -> Written {
        serde_json::to_writer(&mut self.text, value).map_err(ser::Error::custom)?;
        Ok(Wrote::Value)
    }

    #[inline]
    fn integer(&mut self, number: impl Serialize) -> Written {
        let start = self.text.len();
        self.json(&number)?;
        let zeros = self.text[start + 1..].iter().rev().take_while(|digit| **digit == b'0').count();
        if zeros > 0 {
            self.text.truncate(self.text.len() - zeros);
            self.text.push(b'e');
            self.json(&zeros)?;
        }
        Ok(Wrote::Value)
    }

    fn float(&mut self, number: impl Serialize + ToString) -> Written {
        // JSON writes NaN and the infinities as `null`.
        let json = serde_json::to_string(&number).ok().filter(|json| json != "null");
        self.raw(
            &json.and_then(|json| spelling::number(&json)).unwrap_or_else(|| number.to_string()),
        )
    }

    #[inline]
    fn open(&mut self, variant: Option<&str>, kind: Kind) -> Result<Compound<'_>, Failed> {
        if let Some(variant) = variant {
            self.raw("{")?;
            self.json(variant)?;
            self.raw(":")?;
        }
        self.raw(if matches!(kind, Kind::Array | Kind::Set) { "[" } else { "{" })?;
        let (start, first) = (self.text.len(), self.parts.len());
        Ok(Compound {
            writer: self,
            kind,
            is_variant: variant.is_some(),
            start,
            first,
            part: start,
        })
    }

    #[inline]
    fn sort(&mut self, start: usize, first: usize) {
        let (text, parts) = (&self.text, &mut self.parts[first..]);
        let order = |part: &Part| (&text[part.start..part.value], &text[part.value..part.end]);
        if !parts.is_sorted_by_key(order) {
            parts.sort_unstable_by_key(order);
            self.scratch.clear();
            for part in parts {
                self.scratch.extend_from_slice(&text[part.start..part.end]);
                self.scratch.push(b',');
            }
            self.text[start..].copy_from_slice(&self.scratch);
        }
        self.parts.truncate(first);
    }
}

#[derive(PartialEq)]
pub(super) enum Wrote {
    Value,
    /// `Option::None`, as `null`.
    None,
}

type Written = Result<Wrote, Failed>;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct Failed(Box<Error>);

impl ser::Error for Failed {
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        Self(
            Error::Defect(format!("the request fields cannot be serialized: {cause}").into())
                .into(),
        )
    }
}

macro_rules! numbers {
    ($writer:ident: $($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Written { self.$writer(number) }
    )*};
}

type Opened<'a> = Result<Compound<'a>, Failed>;

#[rustfmt::skip]
impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = Wrote;
    type Error = Failed;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    numbers!(integer: serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    numbers!(integer: serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);
    numbers!(float: serialize_f32: f32, serialize_f64: f64);

    fn serialize_bool(self, value: bool) -> Written { self.json(&value) }
    #[inline]
    fn serialize_str(self, value: &str) -> Written { self.json(value) }
    fn serialize_char(self, value: char) -> Written { self.json(&value) }
    fn serialize_bytes(self, value: &[u8]) -> Written { self.collect_seq(value) }
    fn serialize_none(self) -> Written { self.raw("null").and(Ok(Wrote::None)) }
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written { value.serialize(self).and(Ok(Wrote::Value)) }
    fn serialize_unit(self) -> Written { self.raw("null") }
    fn serialize_unit_struct(self, _: &str) -> Written { self.serialize_unit() }
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written { self.json(variant) }
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written { value.serialize(self) }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Written {
        let mut object = self.open(None, Kind::Map)?;
        object.name(variant)?;
        object.value(value)?;
        object.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Opened<'a> { self.open(None, Kind::Array) }
    fn serialize_tuple(self, _: usize) -> Opened<'a> { self.open(None, Kind::Array) }
    fn serialize_tuple_struct(self, _: &str, _: usize) -> Opened<'a> { self.open(None, Kind::Array) }
    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Opened<'a> { self.open(Some(variant), Kind::Array) }
    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Opened<'a> { self.open(Some(variant), Kind::Struct) }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Opened<'a> {
        // A struct with a flattened field comes as a map of unknown length.
        self.open(None, if length.is_some() { Kind::Map } else { Kind::Struct })
    }

    #[inline]
    fn serialize_struct(self, name: &str, _: usize) -> Opened<'a> {
        // `RawValue`, and `Number` under `arbitrary_precision`, come as a struct of one JSON text.
        self.open(None, if name.starts_with("$serde_json::") { Kind::JsonText } else { Kind::Struct })
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> Written {
        // serde's data model has no sets, so only the type's name shows that the order is chance.
        let name = std::any::type_name::<I>();
        let is_set = name.split_once('<').is_some_and(|(name, _)| name.ends_with("::HashSet"));
        self.met_set |= is_set;
        let mut array = self.open(None, if is_set && self.sorts_sets { Kind::Set } else { Kind::Array })?;
        elements.into_iter().try_for_each(|element| array.value(&element))?;
        array.close()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Array,
    Set,
    Map,
    Struct,
    JsonText,
}

/// An array or an object. Until it is closed, each of its parts ends in a comma.
pub(super) struct Compound<'a> {
    writer: &'a mut Writer,
    kind: Kind,
    is_variant: bool,
    /// Where its first part begins, in the text and in the writer's parts.
    start: usize,
    first: usize,
    /// Where the part that is being written begins.
    part: usize,
}

impl Compound<'_> {
    #[inline]
    fn name(&mut self, name: &(impl Serialize + ?Sized)) -> Result<(), Failed> {
        name.serialize(&mut *self.writer)?;
        self.writer.text.push(b':');
        Ok(())
    }

    #[inline]
    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Failed> {
        let start = self.writer.text.len();
        match value.serialize(&mut *self.writer)? {
            Wrote::None if self.kind == Kind::Struct => self.blank(start, NONE),
            _ => self.end_part(start),
        }
        Ok(())
    }

    fn blank(&mut self, value: usize, mark: u8) {
        self.writer.met_blank = true;
        if self.writer.marks_blanks {
            self.writer.text.truncate(value);
            self.writer.text.push(mark);
            self.end_part(value);
        } else {
            self.writer.text.truncate(self.part);
        }
    }

    #[inline]
    fn end_part(&mut self, value: usize) {
        let (start, end) = (self.part, self.writer.text.len());
        if self.kind != Kind::Array {
            // The colon goes with the value, so that the key `1` sorts before `12`.
            self.writer.parts.push(Part { start, value: start.max(value - 1), end });
        }
        self.writer.text.push(b',');
        self.part = end + 1;
    }

    #[inline]
    fn close(self) -> Written {
        let Self { writer, kind, start, first, .. } = self;
        if kind == Kind::JsonText {
            return respell(writer, start);
        }
        writer.sort(start, first);
        if writer.text.len() > start {
            writer.text.pop();
        }
        writer.raw(if matches!(kind, Kind::Array | Kind::Set) { "]" } else { "}" })?;
        writer.raw(if self.is_variant { "}" } else { "" })
    }
}

/// Replaces the open object at `start` with the JSON that its one member quotes.
fn respell(writer: &mut Writer, start: usize) -> Written {
    let member = writer.parts.pop().expect("serde_json writes one field");
    let quoted = &writer.text[member.value + 1..member.end];
    let json: String = serde_json::from_slice(quoted).map_err(ser::Error::custom)?;
    writer.text.truncate(start - 1);
    let unusable =
        "The JSON is over 128 levels deep, or has a broken escape or a number out of range.";
    writer.raw(&spelling::respell(&json, 0).ok_or_else(|| Failed(Error::invalid(unusable).into()))?)
}

/// serde has a trait for each kind of compound, and they differ only in their names.
macro_rules! compound {
    ($trait:ident { $($method:ident($($field:ident)?) => $target:ident),* } $($skip:ident)?) => {
        impl ser::$trait for Compound<'_> {
            type Ok = Wrote;
            type Error = Failed;
            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? value: &T) -> Result<(), Failed> {
                $(self.name($field)?;)?
                self.$target(value)
            })*
            $(fn $skip(&mut self, field: &'static str) -> Result<(), Failed> {
                self.name(field)?;
                self.blank(self.writer.text.len(), SKIPPED);
                Ok(())
            })?
            #[inline]
            fn end(self) -> Written {
                self.close()
            }
        }
    };
}

compound!(SerializeSeq { serialize_element() => value });
compound!(SerializeTuple { serialize_element() => value });
compound!(SerializeTupleStruct { serialize_field() => value });
compound!(SerializeTupleVariant { serialize_field() => value });
compound!(SerializeMap { serialize_key() => name, serialize_value() => value });
compound!(SerializeStruct { serialize_field(field) => value } skip_field);
compound!(SerializeStructVariant { serialize_field(field) => value } skip_field);
