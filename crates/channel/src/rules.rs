//! What a written checkpoint must satisfy. Loaded ones are taken as they are.

use segmeta_model::MsgPosition;
use segmeta_store::{Record, Result};

pub(crate) fn check_position(position: &MsgPosition) -> Result<()> {
    position.channel_name.check()?;
    if position.is_seekable() {
        return Ok(());
    }
    let record = Record::new("checkpoint", &position.channel_name);
    Err(record.invalid("a position needs a message id and a real timestamp"))
}
