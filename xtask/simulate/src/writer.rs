//! Users who insert and delete rows.

use std::rc::Rc;

use segmeta_model::PartitionId;
use segmeta_store::Result;

use crate::outcome::Event;
use crate::shard::{Entry, Message, ROW_WEIGHT, counted};
use crate::world::{World, chance, pause};

/// Few enough that deleted keys are inserted again.
const KEYS: u64 = 120;

pub(crate) async fn insert(world: Rc<World>) {
    loop {
        pause(500..4500).await;
        if let Err(error) = insert_some(&world).await {
            world.refused("insert", &error);
        }
    }
}

async fn insert_some(world: &World) -> Result<()> {
    let shard = world.any_shard();
    let (channel, partitions) = (shard.borrow().channel.clone(), shard.borrow().partitions.clone());
    let partition = partitions[if chance(75) { 0 } else { fastrand::usize(..partitions.len()) }];
    let rows = counted(fastrand::usize(1..4));
    for allocation in world.meta().allocate(&channel, partition, rows).await? {
        // Some allocations lapse unused.
        pause(0..if chance(10) { 2000 } else { 200 }).await;
        for _ in 0..allocation.rows / ROW_WEIGHT {
            let entry = Entry { key: fastrand::u64(..KEYS), time: world.meta().timestamp().await? };
            let is_new = shard.borrow().live.keys().all(|row| row.key != entry.key);
            if is_new && entry.time <= allocation.expires {
                let message = Message { entry, partition, segment: Some(allocation.segment) };
                record(world, shard.borrow_mut().append(message), Event::RowInserted, message);
            }
        }
    }
    Ok(())
}

pub(crate) async fn delete(world: Rc<World>) {
    // Deletes end fallbacks, so some seeds have few.
    let longest_pause = if chance(35) { 30_000 } else { 4000 };
    loop {
        pause(500..longest_pause).await;
        let Ok(time) = world.meta().timestamp().await else { continue };
        let mut shard = world.any_shard().borrow_mut();
        let Some((row, &partition)) = fastrand::choice(&shard.live) else { continue };
        let partition = if chance(50) { PartitionId::ALL } else { partition };
        let message = Message { entry: Entry { key: row.key, time }, partition, segment: None };
        record(&world, shard.append(message), Event::RowDeleted, message);
    }
}

fn record(world: &World, was_taken: bool, event: Event, message: Message) {
    if was_taken {
        world.recorder.note(format_args!("{event:?} {message:?}"));
        world.recorder.count(event);
    }
}
