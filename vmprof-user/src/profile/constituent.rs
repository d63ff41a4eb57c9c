//! What `vmprof zone` lists. It is no part of a capture.

use serde::Serialize;

use super::{Function, FunctionKind};

/// Anything in a code zone: a compiled method, PIC, stub or opcode handler.
#[derive(Clone, Debug, Serialize)]
pub struct Constituent {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    pub kind: FunctionKind,
    pub start: u64,
    pub size: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    /// The VM's own number for it, such as a compile id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Machine addresses with their bytecode, as the VM itself would list them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub map: Vec<(u64, u32)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<PicCase>,
}

impl Constituent {
    pub fn new(function: Function, code: std::ops::Range<u64>) -> Self {
        let Function { name, signature, kind, .. } = function;
        let (start, size) = (code.start, code.end.wrapping_sub(code.start) as u32);
        Self {
            name,
            signature,
            kind,
            start,
            size,
            tier: None,
            id: None,
            state: None,
            map: Vec::new(),
            cases: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PicCase {
    /// `None` if no send site is left to say.
    pub class: Option<String>,
    pub target: String,
}
