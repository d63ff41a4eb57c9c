//! Waits for a consistent view of a running VM.

/// Waits a little for `state`, which is `None` while a collection is under way.
pub fn wait_for_collection_end<T>(state: impl Fn() -> Option<T>) -> Option<T> {
    const MAX_MILLIS: usize = 2000;
    (0..MAX_MILLIS).find_map(|_| {
        state().or_else(|| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            None
        })
    })
}
