//! Binds our typed fields to buffa's protobuf encoding and to serde.
//!
//! Generated messages would hold every id as a bare `i64`; these traits let a field be a newtype.

use std::collections::BTreeMap;

use base64::Engine;
use buffa::encoding::{Tag, WireType, check_wire_type, decode_varint, skip_field};
use buffa::types::{borrow_bytes, borrow_str};
use serde::{Serialize, Serializer};

/// Why a stored key or value makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    /// An error with this reason.
    pub fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }
}

/// A value with a stored form.
pub trait Stored: Sized {
    /// The bytes to store.
    fn encode(&self) -> Vec<u8>;

    /// Reads what [`encode`](Self::encode) or Milvus wrote.
    fn decode(bytes: &[u8]) -> Result<Self, DecodeError>;
}

/// The fields of a message that this version does not know, written back as they were read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnknownFields(pub(crate) Vec<u8>);

impl UnknownFields {
    /// Their encoded form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Bytes that are carried along without being interpreted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

pub(crate) type WireResult<T = ()> = Result<T, buffa::DecodeError>;

/// One occurrence of a field, without its tag.
pub(crate) trait Value: Default + PartialEq {
    const WIRE_TYPE: WireType;
    fn write(&self, out: &mut Vec<u8>);
    fn read(&mut self, input: &mut &[u8]) -> WireResult;
    fn to_json<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
}

/// All occurrences of a field: a single value, an option, a list or a map.
pub(crate) trait Field: Default + PartialEq {
    fn write_field(&self, number: u32, out: &mut Vec<u8>);
    fn read_field(&mut self, tag: Tag, input: &mut &[u8]) -> WireResult;
    fn field_to_json<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

pub(crate) struct Json<'a, F>(pub(crate) &'a F);

impl<F: Field> Serialize for Json<'_, F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.field_to_json(serializer)
    }
}

/// Appends a varint. Through buffa each of its bytes would be a call to `memcpy`.
#[inline]
pub fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
fn put_tag(number: u32, wire_type: WireType, out: &mut Vec<u8>) {
    put_varint(u64::from(number) << 3 | wire_type as u64, out);
}

fn write_tagged<V: Value>(value: &V, number: u32, out: &mut Vec<u8>) {
    put_tag(number, V::WIRE_TYPE, out);
    value.write(out);
}

/// Writes `body` behind its length, which nearly always takes the one byte set aside for it.
pub fn write_delimited(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(0);
    body(out);
    match out.len() - start - 1 {
        short @ ..0x80 => out[start] = short as u8,
        long => {
            let mut length = Vec::new();
            put_varint(long as u64, &mut length);
            out.splice(start..=start, length);
        }
    }
}

impl<V: Value> Field for V {
    #[inline]
    fn write_field(&self, number: u32, out: &mut Vec<u8>) {
        if !self.is_default() {
            write_tagged(self, number, out);
        }
    }

    #[inline]
    fn read_field(&mut self, tag: Tag, input: &mut &[u8]) -> WireResult {
        check_wire_type(tag, V::WIRE_TYPE)?;
        self.read(input)
    }

    fn field_to_json<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json(serializer)
    }
}

impl<V: Value> Field for Option<V> {
    fn write_field(&self, number: u32, out: &mut Vec<u8>) {
        if let Some(value) = self {
            write_tagged(value, number, out);
        }
    }

    fn read_field(&mut self, tag: Tag, input: &mut &[u8]) -> WireResult {
        self.get_or_insert_default().read_field(tag, input)
    }

    fn field_to_json<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_ref().map(Json).serialize(serializer)
    }
}

impl<V: Value> Field for Vec<V> {
    fn write_field(&self, number: u32, out: &mut Vec<u8>) {
        if V::WIRE_TYPE != WireType::Varint {
            self.iter().for_each(|value| write_tagged(value, number, out));
        } else if !self.is_empty() {
            put_tag(number, WireType::LengthDelimited, out);
            write_delimited(out, |out| self.iter().for_each(|value| value.write(out)));
        }
    }

    fn read_field(&mut self, tag: Tag, input: &mut &[u8]) -> WireResult {
        let is_packed =
            V::WIRE_TYPE == WireType::Varint && tag.wire_type() == WireType::LengthDelimited;
        if !is_packed {
            return self.push_mut(V::default()).read_field(tag, input);
        }
        let mut packed = borrow_bytes(input)?;
        while !packed.is_empty() {
            self.push_mut(V::default()).read(&mut packed)?;
        }
        Ok(())
    }

    fn field_to_json<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Json))
    }
}

impl<K: Value + Ord, V: Value> Field for BTreeMap<K, V> {
    fn write_field(&self, number: u32, out: &mut Vec<u8>) {
        for (key, value) in self {
            put_tag(number, WireType::LengthDelimited, out);
            write_delimited(out, |out| {
                write_tagged(key, 1, out);
                write_tagged(value, 2, out);
            });
        }
    }

    fn read_field(&mut self, tag: Tag, input: &mut &[u8]) -> WireResult {
        check_wire_type(tag, WireType::LengthDelimited)?;
        let (mut entry, mut key, mut value) = (borrow_bytes(input)?, K::default(), V::default());
        while !entry.is_empty() {
            let tag = Tag::decode(&mut entry)?;
            match tag.field_number() {
                1 => key.read_field(tag, &mut entry)?,
                2 => value.read_field(tag, &mut entry)?,
                _ => skip_field(tag, &mut entry)?,
            }
        }
        self.insert(key, value);
        Ok(())
    }

    fn field_to_json<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (Json(key), Json(value))))
    }
}

/// Implements [`Value`] from three expressions.
macro_rules! value {
    ($type:ty: $wire:ident, |$this:ident, $out:ident| $write:expr, |$input:ident| $read:expr, |$json:ident| $to_json:expr) => {
        impl $crate::wire::Value for $type {
            const WIRE_TYPE: buffa::encoding::WireType = buffa::encoding::WireType::$wire;

            #[inline]
            fn write(&self, $out: &mut Vec<u8>) {
                let $this = self;
                $write
            }

            #[inline]
            fn read(&mut self, $input: &mut &[u8]) -> $crate::wire::WireResult {
                *self = $read;
                Ok(())
            }

            fn to_json<S: serde::Serializer>(&self, $json: S) -> Result<S::Ok, S::Error> {
                let $this = self;
                $to_json
            }
        }
    };
}
pub(crate) use value;

value!(i64: Varint, |n, out| put_varint(*n as u64, out), |input| decode_varint(input)? as i64, |json| json.collect_str(n));
value!(u64: Varint, |n, out| put_varint(*n, out), |input| decode_varint(input)?, |json| json.collect_str(n));
value!(i32: Varint, |n, out| put_varint(*n as u64, out), |input| decode_varint(input)? as i32, |json| json.serialize_i32(*n));
value!(bool: Varint, |flag, out| out.push(u8::from(*flag)), |input| decode_varint(input)? != 0, |json| json.serialize_bool(*flag));
value!(String: LengthDelimited, |text, out| put_bytes(text.as_bytes(), out), |input| borrow_str(input)?.to_owned(), |json| json.serialize_str(text));
value!(Blob: LengthDelimited, |blob, out| put_bytes(&blob.0, out), |input| Blob(borrow_bytes(input)?.to_vec()),
    |json| json.serialize_str(&base64::prelude::BASE64_STANDARD.encode(&blob.0)));

/// Defines integer newtypes that print as their number and are stored as varints.
macro_rules! newtypes {
    ($($name:ident($inner:ty) $doc:literal,)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl std::str::FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }

        impl From<$inner> for $name {
            fn from(number: $inner) -> Self {
                Self(number)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        $crate::wire::value!($name: Varint, |this, out| $crate::wire::Value::write(&this.0, out),
            |input| Self(buffa::encoding::decode_varint(input)? as $inner), |json| json.collect_str(this));
    )*};
}
pub(crate) use newtypes;

/// Defines open enums: each is a number, with a constant for every value that we know.
macro_rules! enums {
    ($($(#[$doc:meta])* $name:ident { $($number:literal $constant:ident $text:literal,)* })*) => {$(
        $(#[$doc])*
        ///
        /// Any other number, from a later Milvus, is kept as it is.
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub i32);

        #[allow(non_upper_case_globals, reason = "they stand for enum variants")]
        impl $name {
            $(
                #[doc = concat!("Milvus's `", $text, "`, stored as ", $number, ".")]
                pub const $constant: Self = Self($number);
            )*

            /// Every known value.
            pub const ALL: &[Self] = &[$(Self::$constant),*];

            /// Milvus's name for this value, if it is known.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some($text),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => formatter.pad(name),
                    None => self.0.fmt(formatter),
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, formatter)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self.name() {
                    Some(name) => serializer.serialize_str(name),
                    None => serializer.serialize_i32(self.0),
                }
            }
        }

        $crate::wire::value!($name: Varint, |this, out| $crate::wire::Value::write(&this.0, out),
            |input| Self(buffa::types::decode_int32(input)?), |json| serde::Serialize::serialize(this, json));
    )*};
}
pub(crate) use enums;

/// Defines messages. Each field is `number name: Type = "doc"`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($number:literal $field:ident: $type:ty = $field_doc:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $(#[doc = $field_doc] pub $field: $type,)*
            /// What a later Milvus added.
            pub unknown: $crate::UnknownFields,
        }

        impl $name {
            fn write_fields(&self, out: &mut Vec<u8>) {
                $($crate::wire::Field::write_field(&self.$field, $number, out);)*
                out.extend_from_slice(&self.unknown.0);
            }

            fn read_fields(&mut self, mut input: &[u8]) -> $crate::wire::WireResult {
                while !input.is_empty() {
                    let start = input;
                    let tag = buffa::encoding::Tag::decode(&mut input)?;
                    match tag.field_number() {
                        $($number => $crate::wire::Field::read_field(&mut self.$field, tag, &mut input)?,)*
                        _ => {
                            buffa::encoding::skip_field(tag, &mut input)?;
                            self.unknown.0.extend_from_slice(&start[..start.len() - input.len()]);
                        }
                    }
                }
                Ok(())
            }
        }

        impl $crate::Stored for $name {
            fn encode(&self) -> Vec<u8> {
                let mut out = Vec::with_capacity(size_of::<Self>());
                self.write_fields(&mut out);
                out
            }

            fn decode(bytes: &[u8]) -> Result<Self, $crate::DecodeError> {
                let mut message = Self::default();
                match message.read_fields(bytes) {
                    Ok(()) => Ok(message),
                    Err(error) => Err($crate::DecodeError::new(format_args!("not a {}: {error}", stringify!($name)))),
                }
            }
        }

        impl $crate::wire::Value for $name {
            const WIRE_TYPE: buffa::encoding::WireType = buffa::encoding::WireType::LengthDelimited;

            fn write(&self, out: &mut Vec<u8>) {
                $crate::wire::write_delimited(out, |out| self.write_fields(out));
            }

            fn read(&mut self, input: &mut &[u8]) -> $crate::wire::WireResult {
                self.read_fields(buffa::types::borrow_bytes(input)?)
            }

            fn to_json<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(self, serializer)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $(if !$crate::wire::Field::is_default(&self.$field) {
                    map.serialize_entry(stringify!($field).trim_start_matches("r#"), &$crate::wire::Json(&self.$field))?;
                })*
                map.end()
            }
        }
    )*};
}
pub(crate) use messages;
