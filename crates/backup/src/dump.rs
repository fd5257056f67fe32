//! Streams the output of `etcdctl get --prefix "" -w json`.

use std::fmt;
use std::io::{BufReader, Read};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use segmeta_kv::{Entry, Revision};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::format::BUFFER_BYTES;
use crate::source::{Origin, Visit};
use crate::{BackupError, Result};

pub(crate) const COMMAND: &str = r#"`etcdctl get --prefix "" -w json`"#;

pub(crate) fn read(input: impl Read, path: &Path, visit: Visit<'_>) -> Result<Revision> {
    let mut dump =
        Dump { visit, refusal: None, revision: 0, has_keys: false, has_values: false, more: false };
    let mut json =
        serde_json::Deserializer::from_reader(BufReader::with_capacity(BUFFER_BYTES, input));
    let parsed = json.deserialize_map(&mut dump).and_then(|()| json.end());
    dump.refusal.map_or(Ok(()), Err)?;
    let reason = match parsed {
        Err(error) if error.is_io() => return Err(BackupError::file("read", path)(error.into())),
        Err(error) if error.is_eof() => "the dump is cut short".into(),
        Err(error) => format!("it is not the output of {COMMAND}: {error}"),
        Ok(()) if dump.more => "the dump lacks some keys; make it again without --limit".into(),
        Ok(()) if !dump.has_keys => format!("it holds no keys; make it with {COMMAND}"),
        Ok(()) if !dump.has_values => {
            "the dump has no values; make it again without --keys-only".into()
        }
        Ok(()) => return Ok(Revision(dump.revision)),
    };
    Err(BackupError::BadFile { path: path.into(), reason })
}

struct Dump<'v> {
    visit: Visit<'v>,
    /// Why `visit` stopped the parser, which can only carry errors of its own.
    refusal: Option<BackupError>,
    revision: u64,
    has_keys: bool,
    has_values: bool,
    more: bool,
}

/// etcdctl leaves out what is empty or zero.
#[derive(Deserialize)]
struct Pair {
    key: String,
    #[serde(default)]
    value: String,
    #[serde(default)]
    lease: Value,
}

impl<'de> Visitor<'de> for &mut Dump<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object with a list named kvs")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "header" => {
                    self.revision = fields.next_value::<Value>()?["revision"].as_u64().unwrap_or(0);
                }
                "more" => self.more = fields.next_value()?,
                "kvs" => fields.next_value_seed(&mut *self)?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pairs: A) -> Result<(), A::Error> {
        let decode = |text| BASE64_STANDARD.decode(text).map_err(A::Error::custom);
        while let Some(pair) = pairs.next_element::<Pair>()? {
            let (key, value) = (decode(pair.key)?, decode(pair.value)?);
            self.has_keys = true;
            self.has_values |= !value.is_empty();
            let leased = !(pair.lease.is_null() || pair.lease == 0 || pair.lease == "0");
            self.refusal =
                (self.visit)(Entry { key: &key, value: Some(&value), leased }, Origin::Scan).err();
            if self.refusal.is_some() {
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Dump<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, list: D) -> Result<(), D::Error> {
        list.deserialize_seq(self)
    }
}
