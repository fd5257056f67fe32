//! The sort task from file to file, beside the least that moving its bytes costs.

mod floor;
mod input;
mod ours;
mod pyarrow;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use segmeta_binlog::KeyType;
use segmeta_sort::open_folder;
use segmeta_testkit::S3Server;
use tokio::runtime::Handle;

use self::Contest::{Floor, Pyarrow, S3, Unsynced};
use self::input::{Input, Recipe};
use self::ours::Sorted;
use crate::report::{Measurement, Unit, repeat};

/// Where the files are, and what we are compared with.
#[derive(Clone, Copy)]
enum Contest {
    Floor,
    Unsynced,
    Pyarrow,
    S3,
}

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) target: Option<f64>,
    contest: Contest,
    recipe: Recipe,
}

const USUAL: Recipe =
    Recipe { rows: 1_000_000, dimensions: 128, key: KeyType::Int64, scalars: 0, deleted: 0 };

const fn case(name: &'static str, contest: Contest, recipe: Recipe, target: Option<f64>) -> Case {
    Case { name, target, contest, recipe }
}

/// Neighbours with one recipe share their input.
pub(crate) const CASES: &[Case] = &[
    case("sort_vs_floor", Floor, USUAL, Some(0.75)),
    case("sort_vs_pyarrow", Pyarrow, USUAL, Some(1.5)),
    case("sort_s3_vs_floor", S3, USUAL, Some(0.75)),
    case("sort_unsynced", Unsynced, USUAL, None),
    case("sort_varchar", Floor, Recipe { key: KeyType::VarChar, ..USUAL }, None),
    case("sort_768_dimensions", Floor, Recipe { rows: 200_000, dimensions: 768, ..USUAL }, None),
    case("sort_100_columns", Floor, Recipe { scalars: 100, ..USUAL }, None),
    case("sort_30_percent_deleted", Floor, Recipe { deleted: 300_000, ..USUAL }, None),
    case("sort_1000_rows", Floor, Recipe { rows: 1000, ..USUAL }, None),
    case("sort_10m_rows", Floor, Recipe { rows: 10_000_000, ..USUAL }, None),
];

/// Runs `cases` with their files in `folder`, and hands over each one's figures.
pub(crate) fn run(
    cases: &[&Case],
    folder: &Path,
    runtime: &Handle,
    mut record: impl FnMut(&Case, Vec<Measurement>),
) -> Result<()> {
    for group in cases.chunk_by(|a, b| a.recipe == b.recipe) {
        let root = tempfile::Builder::new().prefix("sort-").tempdir_in(folder)?;
        let input = runtime.block_on(Input::write(group[0].recipe, &*open_folder(&root)?))?;
        for case in group {
            let measured = measure(case.contest, &input, root.path(), runtime);
            record(case, measured.with_context(|| format!("in {}", case.name))?);
        }
    }
    Ok(())
}

fn measure(
    contest: Contest,
    input: &Input,
    root: &Path,
    runtime: &Handle,
) -> Result<Vec<Measurement>> {
    let race = |objects: Arc<dyn ObjectStore>, rival: &dyn Fn(&Sorted) -> Result<Duration>| {
        let repeats = if input.recipe.rows > USUAL.rows { 1 } else { 3 };
        repeat(Unit::Millis, repeats, || {
            let sorted = runtime.block_on(ours::sort(input, &objects))?;
            Ok([sorted.elapsed, rival(&sorted)?].map(|time| time.as_secs_f64() * 1e3))
        })
    };
    let on_disk = |sorted: &Sorted, is_synced| {
        floor::on_disk(input, root, sorted.sizes.iter().sum::<usize>() as u64, is_synced)
    };
    match contest {
        Floor => race(open_folder(root)?, &|sorted| on_disk(sorted, true)),
        Unsynced => {
            let objects = LocalFileSystem::new_with_prefix(root)?;
            race(Arc::new(objects), &|sorted| on_disk(sorted, false))
        }
        Pyarrow => {
            let python = pyarrow::python()?;
            race(open_folder(root)?, &|_| pyarrow::sort(&python, input, root))
        }
        S3 => {
            let server = S3Server::start_in(root);
            println!("the S3 server is {}", S3Server::name());
            let objects = server.store();
            runtime.block_on(Input::write(input.recipe, &*objects))?;
            race(objects.clone(), &|sorted| {
                runtime.block_on(floor::on_s3(input, &objects, &sorted.sizes))
            })
        }
    }
}
