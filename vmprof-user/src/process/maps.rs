//! `/proc/PID/maps`. Parsed here because `procfs` refuses a listing with one path that is not UTF-8.

use crate::arch::Mapping;

pub fn parse(listing: &[u8]) -> impl Iterator<Item = Mapping> {
    listing.split(|&byte| byte == b'\n').filter_map(Mapping::parse)
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use proptest::prelude::*;

    use super::*;
    use crate::arch::Address;
    use crate::testing::{create_seeded_config, generate_damaged};

    const LISTING: &[u8] = b"1000-3000 r-xp 00002000 fe:01 77      /opt/my \xff app (deleted)\n\
        3000-4000 rw-p 00000000 00:00 0 \n\
        7000-8000 r-xp 00000000 00:00 0       [vdso]\n";

    #[test]
    fn a_path_may_hold_spaces_and_any_bytes() {
        let [file, anonymous, vdso] = &parse(LISTING).collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!(file.path().as_os_str().as_bytes(), b"/opt/my \xff app");
        assert_eq!((file.range.end, file.file_offset, file.inode), (Address(0x3000), 0x2000, 77));
        assert!(file.is_executable && !anonymous.is_executable && vdso.is_vdso());
    }

    proptest! {
        #![proptest_config(create_seeded_config(256))]

        #[test]
        fn a_damaged_byte_costs_at_most_two_lines(listing in generate_damaged(LISTING.to_vec(), 1)) {
            prop_assert!((1..=3).contains(&parse(&listing).count()));
        }
    }
}
