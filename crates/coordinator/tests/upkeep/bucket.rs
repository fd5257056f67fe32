//! An object store that fails on demand, and dates every file at the start of the tests' clock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use segmeta_testkit::START;

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    inner: Arc<InMemory>,
    steps_left: Arc<AtomicUsize>,
}

impl Bucket {
    pub(crate) fn new(inner: &Arc<InMemory>) -> Self {
        Self::failing_after(inner, usize::MAX)
    }

    /// Each request, and each deleted file, is a step.
    pub(crate) fn failing_after(inner: &Arc<InMemory>, steps: usize) -> Self {
        Self { inner: inner.clone(), steps_left: Arc::new(steps.into()) }
    }

    fn step(&self) -> Result<()> {
        if self.steps_left.load(Ordering::Relaxed) == 0 {
            return Err(object_store::Error::Generic { store: "bucket", source: "down".into() });
        }
        self.steps_left.fetch_sub(1, Ordering::Relaxed);
        Ok(())
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("bucket")
    }
}

macro_rules! forward {
    ($name:ident<$($life:lifetime),*>($($argument:ident: $type:ty),*) -> $output:ty) => {
        fn $name<'this, $($life,)* 'call>(&'this self, $($argument: $type),*) -> BoxFuture<'call, Result<$output>>
        where
            'this: 'call,
            $($life: 'call,)*
            Self: 'call,
        {
            match self.step() {
                Ok(()) => self.inner.$name($($argument),*),
                Err(error) => Box::pin(ready(Err(error))),
            }
        }
    };
}

impl ObjectStore for Bucket {
    forward!(put_opts<'a>(path: &'a Path, payload: PutPayload, options: PutOptions) -> PutResult);
    forward!(put_multipart_opts<'a>(path: &'a Path, options: PutMultipartOptions) -> Box<dyn MultipartUpload>);
    forward!(get_opts<'a>(path: &'a Path, options: GetOptions) -> GetResult);
    forward!(list_with_delimiter<'a>(prefix: Option<&'a Path>) -> ListResult);
    forward!(copy_opts<'a, 'b>(from: &'a Path, to: &'b Path, options: CopyOptions) -> ());

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        self.inner.delete_stream(paths.map(move |path| this.step().and(path)).boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        if let Err(error) = self.step() {
            return stream::iter([Err(error)]).boxed();
        }
        let last_modified = (UNIX_EPOCH + Duration::from_nanos(START.0)).into();
        self.inner.list(prefix).map_ok(move |file| ObjectMeta { last_modified, ..file }).boxed()
    }
}
