//! Commits as raw keys and bytes, for repairs that are previewed and undone.

use segmeta_kv::Write;

use super::replica::text;
use super::writer::coalesce;
use crate::domain::{Draft, DraftWrite};
use crate::snapshot::State;
use crate::{Order, Record, Result, Snapshot, Store, Tx};

impl Store {
    /// Runs `edit` on top of `base`, and returns what a commit would write, with whole keys.
    /// Nothing is stored, so any store can do it. `edit` sees no memory-only state.
    pub fn dry_run<T>(
        &self,
        base: &Snapshot,
        edit: impl FnOnce(&mut Tx<'_>) -> Result<T>,
    ) -> Result<(T, Vec<(Order, Write)>)> {
        let layout = &base.0.layout;
        let memory: Vec<_> = layout.domains.iter().map(|domain| (domain.memory)()).collect();
        let (state, clock) = (State::clone(&base.0), &*self.shared.clock);
        let mut tx = Tx { state, draft: Draft::default(), memory: &memory, clock };
        let output = edit(&mut tx)?;
        tx.draft.writes.iter().try_for_each(|write| layout.admit(write))?;
        let whole =
            |(order, write): (_, Write)| (order, Write { key: layout.key(write.key), ..write });
        Ok((output, coalesce(tx.draft.writes).map(whole).collect()))
    }
}

impl Tx<'_> {
    /// Puts or deletes a whole key of any open domain, past that domain's checks.
    ///
    /// Only a [tolerant](crate::Builder::tolerant) store takes a value that does not decode.
    pub fn write_raw(&mut self, order: Order, Write { key, value }: Write) -> Result<()> {
        let layout = self.state.layout.clone();
        let record = || Record::new("key", String::from_utf8_lossy(&key));
        let relative = layout.relative(&key).unwrap_or_default();
        let slot =
            layout.route(relative).ok_or_else(|| record().invalid("no open domain has it"))?;
        let domain = self.state.domain_mut(slot);
        let mut apply = |value| text(relative).and_then(|key| domain.apply_any(key, value));
        // A key that could not be read is not in the state, so deleting it cannot fail.
        let fault = apply(value.as_deref()).err().filter(|_| value.is_some());
        if let Some(reason) = &fault {
            if !layout.tolerant {
                return Err(record().invalid(reason.to_string()));
            }
            let _ = apply(None);
        }
        self.draft.undecodable.retain(|(earlier, _)| *earlier != key);
        self.draft.undecodable.extend(fault.map(|reason| (key.clone(), reason)));
        let write = Write { key: relative.to_vec(), value };
        self.draft.writes.push(DraftWrite { slot, order, write });
        Ok(())
    }
}
