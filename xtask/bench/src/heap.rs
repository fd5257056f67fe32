//! Counts heap bytes on request. At other times the allocator costs one load of a flag.

#![expect(unsafe_code, reason = "GlobalAlloc is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: Switched = Switched;

struct Switched;

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[inline]
        unsafe fn $name(&self, $($argument: $type),*) -> $output {
            // SAFETY: the caller's promises pass on unchanged.
            unsafe {
                if IS_COUNTING.load(Ordering::Relaxed) {
                    INSTRUMENTED_SYSTEM.$name($($argument),*)
                } else {
                    System.$name($($argument),*)
                }
            }
        }
    )*};
}

// SAFETY: both branches end in `System`, so either can free what the other allocated.
unsafe impl GlobalAlloc for Switched {
    forward! {
        alloc(layout: Layout) -> *mut u8;
        alloc_zeroed(layout: Layout) -> *mut u8;
        dealloc(block: *mut u8, layout: Layout) -> ();
        realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8;
    }
}

/// Runs `build`, and says by how many requested bytes the heap grew, over all threads.
pub(crate) fn growth<T>(build: impl FnOnce() -> T) -> (T, f64) {
    let region = Region::new(&INSTRUMENTED_SYSTEM);
    IS_COUNTING.store(true, Ordering::SeqCst);
    let built = build();
    IS_COUNTING.store(false, Ordering::SeqCst);
    let change = region.change();
    (built, change.bytes_allocated as f64 - change.bytes_deallocated as f64)
}

/// The result of `work`, and the most that the heap was seen to have grown during it.
pub(crate) fn peak_growth<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let (region, (running, stopped)) = (Region::new(&INSTRUMENTED_SYSTEM), mpsc::channel::<()>());
    let sampler = std::thread::spawn(move || {
        let mut peak = 1.0_f64;
        while stopped.recv_timeout(Duration::from_micros(50)) == Err(RecvTimeoutError::Timeout) {
            let change = region.change();
            peak = peak.max(change.bytes_allocated as f64 - change.bytes_deallocated as f64);
        }
        peak
    });
    let (result, _) = growth(work);
    drop(running);
    (result, sampler.join().expect("sampling cannot fail"))
}
