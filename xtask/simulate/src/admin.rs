//! An administrator who flushes, drops things and reclaims space.

use std::rc::Rc;

use segmeta_coordinator::GarbageError;

use crate::outcome::{Event, Invariant};
use crate::shard::Shard;
use crate::world::{World, chance, pause, sorted, vector_index};

pub(crate) async fn drop_things(world: Rc<World>) {
    // Leave time for there to be something to drop.
    pause(10_000..30_000).await;
    loop {
        pause(2000..9000).await;
        let meta = world.meta();
        // The busy collection mostly lasts to the end.
        let target =
            &world.shards[if chance(4) { 0 } else { fastrand::usize(1..world.shards.len()) }];
        let (channel, collection) = (target.borrow().channel.clone(), target.borrow().collection);
        let busy = world.shards[0].borrow().collection;
        let doom_all = |shard: &mut Shard| shard.doomed.extend(shard.partitions.clone());
        match fastrand::u8(..8) {
            0 => {
                doom_all(&mut target.borrow_mut());
                world.tally(Event::ChannelDropped, &channel, meta.drop_channel(&channel).await);
            }
            1 => {
                let shards = world.shards.iter().filter(|s| s.borrow().collection == collection);
                shards.for_each(|shard| doom_all(&mut shard.borrow_mut()));
                let result = meta.drop_collection(collection).await;
                world.tally(Event::CollectionDropped, collection, result);
            }
            2 => {
                let partition = world.shards[0].borrow().partitions[1];
                world.shards[0].borrow_mut().doomed.insert(partition);
                let result = meta.drop_partition(busy, partition).await;
                world.tally(Event::PartitionDropped, partition, result);
            }
            3 => {
                let indexes = meta.snapshot().indexes;
                for id in sorted(indexes.live_definitions(busy).map(|i| i.index_info.index_id)) {
                    world.tally(Event::IndexDropped, id, meta.drop_index(id).await);
                }
                pause(0..8000).await;
            }
            _ => drop(world.trace("seal", meta.seal_collection(busy).await)),
        }
        let _ = world.trace("create an index", world.meta().create_index(vector_index(busy)).await);
    }
}

pub(crate) async fn collect_garbage(world: Rc<World>) {
    loop {
        pause(1000..7000).await;
        match reclaim(&world).await {
            Ok(()) => {}
            Err(GarbageError::Meta(error)) => world.refused("collect", &error),
            Err(error @ GarbageError::Objects { .. }) => world.recorder.note(error),
            // A replaced owner's samples may have been collected by its successor.
            Err(error @ GarbageError::WrongRoot { .. }) => world.recorder.note(error),
            Err(error) => world.recorder.fail(Invariant::NoUnexpectedError, error.to_string()),
        }
    }
}

async fn reclaim(world: &World) -> Result<(), GarbageError> {
    let (event, amount) = match fastrand::u8(..5) {
        // Plans go stale before they are carried out.
        0 => {
            let plan = world.meta().plan_sweep(&world.bucket).await?;
            pause(0..2000).await;
            (Event::FilesSwept, world.meta().sweep(&world.bucket, &plan).await?)
        }
        1 => {
            let plan = world.meta().plan_garbage();
            pause(0..2000).await;
            (Event::RecordsCollected, world.meta().remove_garbage(&plan.due).await?)
        }
        _ => (Event::RecordsCollected, world.meta().collect_garbage(&world.bucket).await?.records),
    };
    if amount > 0 {
        world.tally(event, amount, Ok(()));
    }
    Ok(())
}
