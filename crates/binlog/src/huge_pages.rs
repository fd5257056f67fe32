//! Large buffers without a page fault for every 4 KiB.

/// Asks Linux to back what is still untouched of `buffer`'s capacity with huge pages. It is only
/// advice, and does nothing for a small buffer or on another system.
pub fn prefer_huge_pages(buffer: &mut Vec<u8>) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = buffer.as_ptr().align_offset(HUGE_PAGE);
    let length = buffer.capacity().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        #[cfg(target_os = "linux")]
        #[expect(unsafe_code, reason = "there is no safe madvise for the allocator's memory")]
        // SAFETY: the range lies within the buffer's allocation, and this advice changes no byte.
        unsafe {
            libc::madvise(buffer.as_mut_ptr().add(skipped).cast(), length, libc::MADV_HUGEPAGE);
        }
    }
}
