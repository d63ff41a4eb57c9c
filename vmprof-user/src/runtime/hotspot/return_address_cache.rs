//! The short way up a stack: most frames are in compiled methods, at calls that were met before.
//!
//! Each takes one look into a small table. Its blob is not touched, because that would cost more
//! cache misses than all the rest.

use foldhash::HashMap;

use super::epoch::Epoch;
use crate::arch::{Address, Registers, StackCopy};
use crate::profile::{Frame, Id};

#[derive(Default)]
pub struct ReturnAddressCache {
    /// They were all on a stack in this epoch, so they stay until it ends.
    epoch: Option<Epoch>,
    /// By return address: the frame, and its size.
    calls: HashMap<Address, (Id<Frame>, u32)>,
}

impl ReturnAddressCache {
    pub fn add(&mut self, epoch: Epoch, pc: Address, frame: Id<Frame>, bytes: u64) {
        if self.epoch.replace(epoch) != Some(epoch) {
            self.calls.clear();
        }
        self.calls.extend(
            u32::try_from(bytes).ok().filter(|&value| value > 0).map(|value| (pc, (frame, value))),
        );
    }

    /// Adds all the known frames in a row, and returns whether the last has a caller. `None` if the
    /// first is not known.
    pub fn unwind_cached_frames(
        &self,
        epoch: Option<Epoch>,
        registers: &mut Registers,
        stack: &StackCopy,
        frames: &mut Vec<Id<Frame>>,
    ) -> Option<bool> {
        if epoch != self.epoch || registers.interrupted {
            return None;
        }
        let len = frames.len();
        while let Some(&(frame, bytes)) = self.calls.get(&registers.pc) {
            frames.push(frame);
            if unwind_complete_frame(registers, stack, bytes.into()).is_none() {
                return Some(false);
            }
        }
        (frames.len() > len).then_some(true)
    }
}

pub fn unwind_complete_frame(
    registers: &mut Registers,
    stack: &StackCopy,
    size: u64,
) -> Option<()> {
    let sp = registers.sp()? + size;
    registers.return_to(stack.read_word(sp.offset(-8))?, sp, stack.read_word(sp.offset(-16)));
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::testing::create_seeded_config;

    const STACK: Address = Address(0x9000);

    proptest! {
        #![proptest_config(create_seeded_config(128))]

        /// The call at pc `n` has a frame of `n` words, and only those at 1 to 3 can be known.
        #[test]
        fn known_frames_are_left_in_a_row_until_their_epoch_ends(words in vec(0..5u64, 0..40)) {
            let (mut known, [first, second]) = (ReturnAddressCache::default(), [1, 2].map(Epoch::numbered));
            (0..4).for_each(|pc| known.add(first, Address(pc), Id::at(pc as usize), 8 * pc));
            let leave = |known: &ReturnAddressCache, epoch| {
                let (mut registers, mut frames) = (Registers::at(Address(0)), Vec::new());
                registers.return_to(Address(2), STACK, None);
                let stack = StackCopy { start: STACK, bytes: words.as_bytes(), segments: &[] };
                Some((known.unwind_cached_frames(epoch, &mut registers, &stack, &mut frames)?, frames))
            };

            let (mut pc, mut top, mut expected) = (Some(2), 0, Vec::new());
            while let Some(size @ 1..4) = pc {
                expected.push(Id::at(size));
                top += size;
                pc = words.get(top - 1).map(|&word| word as usize);
            }
            prop_assert_eq!(leave(&known, Some(first)), Some((pc.is_some(), expected)));
            prop_assert_eq!([None, Some(second)].map(|value| leave(&known, value)), [None, None]);
            known.add(second, Address(1), Id::at(1), 8);
            prop_assert_eq!(leave(&known, Some(second)), None);
        }
    }
}
