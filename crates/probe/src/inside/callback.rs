//! Something to do once the device has finished a piece of work.

use core::ptr::NonNull;

use crate::os;

/// A closure that runs later, on the worker thread. It owns all that it uses:
///
/// ```
/// # use stallscope_probe::inside::callback::Callback;
/// let bytes = 4096;
/// Callback::new(move || assert_eq!(bytes, 4096));
/// ```
///
/// One that borrows from the launching function, which will have returned by then, does not compile:
///
/// ```compile_fail,E0373
/// # use stallscope_probe::inside::callback::Callback;
/// let bytes = 4096;
/// Callback::new(|| assert_eq!(bytes, 4096));
/// ```
///
/// Nor does one that is only lent:
///
/// ```compile_fail,E0597
/// # use stallscope_probe::inside::callback::Callback;
/// let bytes = 4096;
/// let closure = move || assert_eq!(bytes, 4096);
/// Callback::new(&closure);
/// ```
pub struct Callback(NonNull<Finish>);

/// Frees the block, after running its closure or dropping it.
type Finish = unsafe fn(*mut (), run: bool);

#[repr(C)]
struct Block<F> {
    finish: Finish,
    closure: F,
}

// SAFETY: the closure is `Send`, and this is its only owner.
unsafe impl Send for Callback {}

impl Callback {
    /// Nothing for want of memory.
    pub fn new<F: FnOnce() + Send + 'static>(closure: F) -> Option<Self> {
        unsafe fn finish<F: FnOnce()>(block: *mut (), run: bool) {
            // SAFETY: `block` is the one that `new` wrote, and its one owner gives it up.
            let Block { closure, .. } = unsafe {
                let contents = block.cast::<Block<F>>().read();
                os::free(block.cast());
                contents
            };
            if run {
                closure();
            }
        }
        const { assert!(align_of::<F>() <= 16) };
        let block = NonNull::new(os::malloc(size_of::<Block<F>>()))?.cast::<Block<F>>();
        // SAFETY: a fresh block of the right size and alignment.
        unsafe { block.write(Block { finish: finish::<F>, closure }) };
        Some(Self(block.cast()))
    }

    pub fn run(self) {
        let block = core::mem::ManuallyDrop::new(self).0;
        // SAFETY: a block starts with its own `finish`, and `self` is not dropped afterwards.
        unsafe { block.read()(block.as_ptr().cast(), true) };
    }

    /// For a ring, which holds only words.
    pub(super) fn into_word(self) -> u64 {
        core::mem::ManuallyDrop::new(self).0.as_ptr() as u64
    }

    /// # Safety
    /// `word` is zero, or came from [`Self::into_word`] and is used once.
    pub(super) unsafe fn from_word(word: u64) -> Option<Self> {
        NonNull::new(word as *mut Finish).map(Self)
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        // SAFETY: a block starts with its own `finish`, and this is the last use of it.
        unsafe { self.0.read()(self.0.as_ptr().cast(), false) };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use super::*;

    #[test]
    fn a_callback_outlives_its_maker_and_releases_what_it_owns() {
        let (owned, (sender, receiver)) = (Arc::new(7), mpsc::channel());
        let make = |owned: Arc<i32>, sender: mpsc::Sender<i32>| Callback::new(move || sender.send(*owned).unwrap());
        let (run, dropped) = (make(owned.clone(), sender.clone()).unwrap(), make(owned.clone(), sender).unwrap());
        assert_eq!(Arc::strong_count(&owned), 3);
        std::thread::spawn(move || run.run()).join().unwrap();
        drop(dropped);
        assert_eq!((receiver.iter().collect::<Vec<_>>(), Arc::strong_count(&owned)), (vec![7], 1));
    }
}
