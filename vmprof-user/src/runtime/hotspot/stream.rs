//! HotSpot's compressed streams of small numbers (UNSIGNED5).

pub struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// From JDK 20, no byte of a number is zero.
    bias: u32,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], release: u32) -> Self {
        Self { bytes: bytes.iter(), bias: (release >= 20).into() }
    }

    pub fn read_byte(&mut self) -> Option<u8> {
        self.bytes.next().copied()
    }

    pub fn read_unsigned(&mut self) -> Option<u32> {
        const FIRST_CONTINUING_BYTE: u32 = 192;
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = u32::from(self.read_byte()?);
            sum = sum.wrapping_add(byte.checked_sub(self.bias)? << shift);
            if byte < FIRST_CONTINUING_BYTE {
                break;
            }
        }
        Some(sum)
    }

    pub fn read_signed(&mut self) -> Option<i32> {
        self.read_unsigned().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}
