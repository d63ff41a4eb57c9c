//! The names of the opcodes, and the standard opcode for each rewritten one.

/// The first opcode that the JVM specification leaves to the VM.
pub const BREAKPOINT: u8 = 202;

/// The opcodes of one VM, whose private ones differ between releases.
pub struct Opcodes {
    pub names: Vec<String>,
    pub standard: [u8; 256],
}

impl Opcodes {
    pub fn new<'a>(handlers: impl Iterator<Item = (u8, &'a str)>) -> Self {
        let mut names = vec![String::new(); 256];
        handlers.for_each(|(opcode, name)| names[usize::from(opcode)] = name.to_owned());
        let standard = std::array::from_fn(|opcode| {
            let original = get_standard_name(&names[opcode]).filter(|_| opcode > BREAKPOINT.into());
            original.and_then(|name| names.iter().position(|text| text == name)).unwrap_or(opcode)
                as u8
        });
        Self { names, standard }
    }

    /// The opcode in the class file, for one that may have been rewritten.
    pub fn to_standard(&self, opcode: u8) -> u8 {
        self.standard[usize::from(opcode)]
    }
}

fn get_standard_name(rewritten: &str) -> Option<&'static str> {
    const BY_SUFFIX: [(&str, &str); 13] = [
        ("getfield", "getfield"),
        ("putfield", "putfield"),
        ("aload_0", "aload_0"),
        ("access_0", "aload_0"),
        ("iload", "iload"),
        ("iload2", "iload"),
        ("icaload", "iload"),
        ("invokevfinal", "invokevirtual"),
        ("invokehandle", "invokevirtual"),
        ("switch", "lookupswitch"),
        ("aldc", "ldc"),
        ("aldc_w", "ldc_w"),
        ("register_finalizer", "return"),
    ];
    BY_SUFFIX.iter().find(|(suffix, _)| rewritten.ends_with(suffix)).map(|&(_, standard)| standard)
}
