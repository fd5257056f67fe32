//! How a request for an index compares with the definitions that exist.

use std::collections::BTreeSet;

use segmeta_model::{IndexId, IndexInfo, KeyValuePair};
use segmeta_store::{Record, Result, Schema};

use crate::IndexMeta;
use crate::schema::Definitions;

/// Can be set after an index is created, so a request that leaves it out is still the same.
const MMAP: &str = "mmap.enabled";
const METRIC: &str = "metric_type";

/// Requests. Their ids play no part here.
impl IndexMeta {
    /// The live definition that `request` asks for again: same name, field and parameters.
    ///
    /// Type parameters and the user's parameters are compared as sets. A request may leave out
    /// `mmap.enabled` and, for `AUTOINDEX`, `metric_type`; it then accepts the stored value. Any
    /// other request without user's parameters is compared by the parameters in effect.
    pub fn find_same(&self, request: &IndexInfo) -> Option<IndexId> {
        let live = self.live_definitions(request.collection_id).map(|found| &found.index_info);
        // Racing creates in Milvus can leave twins.
        live.filter(|stored| is_same(stored, request)).map(|stored| stored.index_id).min()
    }

    /// [`find_same`](Self::find_same), but a conflict if the request is new and a live definition
    /// has its name or covers its field. A JSON field takes one index for each `json_path`.
    pub fn check_request(&self, request: &IndexInfo) -> Result<Option<IndexId>> {
        if let Some(id) = self.find_same(request) {
            return Ok(Some(id));
        }
        let live = self.live_definitions(request.collection_id).map(|found| &found.index_info);
        let rivals = live.filter_map(|stored| Some((stored.index_id, clash(stored, request)?)));
        match rivals.min() {
            Some((id, reason)) => Err(Record::new(Definitions::KIND, &request.index_name)
                .conflict(format!("index {id} {reason}"))),
            None => Ok(None),
        }
    }
}

fn clash(stored: &IndexInfo, request: &IndexInfo) -> Option<&'static str> {
    if stored.index_name == request.index_name {
        Some("has that name and another definition")
    } else if stored.overlaps(request) {
        Some("already covers that field")
    } else {
        None
    }
}

fn is_same(stored: &IndexInfo, request: &IndexInfo) -> bool {
    let user_params = &request.user_index_params;
    let is_auto =
        request.is_auto_index || KeyValuePair::find(user_params, "index_type") == Some("AUTOINDEX");
    let optional: &[&str] = if is_auto { &[MMAP, METRIC] } else { &[MMAP] };
    let same_build = if user_params.is_empty() && !is_auto {
        agree(&stored.index_params, &request.index_params, optional)
    } else {
        agree(&stored.user_index_params, user_params, optional)
    };
    same_build
        && stored.index_name == request.index_name
        && stored.field_id == request.field_id
        && stored.json_path() == request.json_path()
        && agree(&stored.type_params, &request.type_params, &[MMAP])
}

/// Whether the two are equal as sets, but for `optional` keys that the request leaves out.
fn agree(stored: &[KeyValuePair], requested: &[KeyValuePair], optional: &[&str]) -> bool {
    fn set(pairs: &[KeyValuePair]) -> BTreeSet<(&str, &str)> {
        pairs.iter().map(|pair| (pair.key.as_str(), pair.value.as_str())).collect()
    }
    let mut stored = set(stored);
    stored
        .retain(|(key, _)| !optional.contains(key) || KeyValuePair::find(requested, key).is_some());
    stored == set(requested)
}
