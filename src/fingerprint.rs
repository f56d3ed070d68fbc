//! Owned fields → hash.
//!
//! This is a serializer of its own because JSON cannot tell a struct's `None`, which a later
//! deploy may add and so must not count, from a `null` that the client meant. And the map order
//! and number precision of serde_json's `Value` depend on features that any crate can turn on.

use serde::{Serialize, ser};
use sha2::{Digest, Sha256};

use crate::{Error, canonical};

pub(crate) fn fingerprint(fields: &impl Serialize) -> Result<[u8; 32], Error> {
    Ok(Sha256::digest(text(fields).map_err(|Failed(error)| error)?).into())
}

/// Canonical text, or `None` for `Option::None`.
type Written = Result<Option<String>, Failed>;

fn text(value: &(impl Serialize + ?Sized)) -> Result<String, Failed> {
    Ok(value.serialize(Canonical)?.unwrap_or_else(|| "null".into()))
}

fn tagged(variant: Option<&str>, value: String) -> Written {
    Ok(Some(match variant {
        Some(variant) => canonical::object(vec![(canonical::string(variant), value)]),
        None => value,
    }))
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Failed(Error);

impl ser::Error for Failed {
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        Self(Error::defect(format!("the owned fields cannot be serialized: {cause}")))
    }
}

struct Canonical;

macro_rules! numbers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, number: $type) -> Written {
            // JSON writes NaN and the infinities as `null`.
            let json = serde_json::to_string(&number).ok().filter(|json| json != "null");
            Ok(json.map_or_else(|| Some(number.to_string()), |json| canonical::number(&json)))
        }
    )*};
}

#[rustfmt::skip]
impl ser::Serializer for Canonical {
    type Ok = Option<String>;
    type Error = Failed;
    type SerializeSeq = Array;
    type SerializeTuple = Array;
    type SerializeTupleStruct = Array;
    type SerializeTupleVariant = Array;
    type SerializeMap = Object;
    type SerializeStruct = Object;
    type SerializeStructVariant = Object;

    numbers!(
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128,
        serialize_f32: f32, serialize_f64: f64
    );

    fn serialize_bool(self, value: bool) -> Written { Ok(Some(value.to_string())) }
    fn serialize_str(self, value: &str) -> Written { Ok(Some(canonical::string(value))) }
    fn serialize_char(self, value: char) -> Written { value.to_string().serialize(self) }
    fn serialize_bytes(self, value: &[u8]) -> Written { self.collect_seq(value) }
    fn serialize_none(self) -> Written { Ok(None) }
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written { text(value).map(Some) }
    fn serialize_unit(self) -> Written { Ok(Some("null".into())) }
    fn serialize_unit_struct(self, _: &str) -> Written { self.serialize_unit() }
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written { variant.serialize(self) }
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written { value.serialize(self) }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Written {
        tagged(Some(variant), text(value)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Array, Failed> { Ok(Array::default()) }
    fn serialize_tuple(self, _: usize) -> Result<Array, Failed> { Ok(Array::default()) }
    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Array, Failed> { Ok(Array::default()) }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Array, Failed> {
        Ok(Array { variant: Some(variant), ..Array::default() })
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Object, Failed> {
        // A struct with a flattened field comes as a map of unknown length.
        Ok(Object { keeps_none: length.is_some(), ..Object::default() })
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Object, Failed> {
        // `RawValue`, and `Number` under `arbitrary_precision`, come as a struct of one JSON text.
        Ok(Object { is_json_text: name.starts_with("$serde_json::"), ..Object::default() })
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Object, Failed> {
        Ok(Object { variant: Some(variant), ..Object::default() })
    }
}

#[derive(Default)]
struct Array {
    variant: Option<&'static str>,
    elements: Vec<String>,
}

impl Array {
    fn push(&mut self, element: &(impl Serialize + ?Sized)) -> Result<(), Failed> {
        self.elements.push(text(element)?);
        Ok(())
    }

    fn finish(self) -> Written {
        tagged(self.variant, canonical::array(&self.elements))
    }
}

#[derive(Default)]
struct Object {
    variant: Option<&'static str>,
    keeps_none: bool,
    is_json_text: bool,
    name: String,
    members: Vec<(String, String)>,
}

impl Object {
    fn name(&mut self, name: &(impl Serialize + ?Sized)) -> Result<(), Failed> {
        self.name = text(name)?;
        Ok(())
    }

    fn push(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Failed> {
        let value = value.serialize(Canonical)?.or_else(|| self.keeps_none.then(|| "null".into()));
        self.members.extend(value.map(|value| (std::mem::take(&mut self.name), value)));
        Ok(())
    }

    fn finish(self) -> Written {
        if let (true, [(_, quoted)]) = (self.is_json_text, &self.members[..]) {
            let json: String = serde_json::from_str(quoted).map_err(ser::Error::custom)?;
            return canonical::respell(&json, 0).map(Some).ok_or_else(|| {
                Failed(Error::invalid("The JSON is over 128 levels deep, or has a broken escape or a number out of range."))
            });
        }
        tagged(self.variant, canonical::object(self.members))
    }
}

/// serde has a trait for each kind of compound, and they differ only in their names.
macro_rules! compound {
    ($type:ty: $trait:ident { $($method:ident($($field:ident)?) => $target:ident),* }) => {
        impl ser::$trait for $type {
            type Ok = Option<String>;
            type Error = Failed;
            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? value: &T) -> Result<(), Failed> {
                $(self.name($field)?;)?
                self.$target(value)
            })*
            fn end(self) -> Written {
                self.finish()
            }
        }
    };
}

compound!(Array: SerializeSeq { serialize_element() => push });
compound!(Array: SerializeTuple { serialize_element() => push });
compound!(Array: SerializeTupleStruct { serialize_field() => push });
compound!(Array: SerializeTupleVariant { serialize_field() => push });
compound!(Object: SerializeMap { serialize_key() => name, serialize_value() => push });
compound!(Object: SerializeStruct { serialize_field(field) => push });
compound!(Object: SerializeStructVariant { serialize_field(field) => push });
