//! Finds the class of each method in a script's source, because V8 records only a method's own name.

use std::ops::Range;

use super::lexer::{Lexer, Token};

const MAX_BOUNDARIES: usize = 1 << 20;
const MAX_DEPTH: usize = 1 << 12;

/// The offsets of a class's name in the source.
pub type NameRange = Range<u32>;

/// The parts of a script in which a function that starts there is a member of a class.
#[derive(Default)]
pub struct Classes {
    /// Each offset from which the class changes, in order.
    boundaries: Vec<(u32, Option<NameRange>)>,
}

/// How much of a definition has been read.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    None,
    /// `class`
    Class,
    /// `class Name`
    ClassName,
    /// `Name.prototype`
    Prototype,
    /// `Name.prototype =`
    PrototypeAssignment,
    /// `Name.prototype.method`
    Member,
    /// `Name.prototype.method =`
    MemberAssignment,
    /// `Name.prototype.method = function`
    MemberFunction,
}

#[derive(Default)]
struct Scan {
    classes: Classes,
    /// For each open bracket, the class whose body it is.
    bodies: Vec<Option<NameRange>>,
    /// The classes whose `extends` clause is being read, each with its length of `bodies`.
    headers: Vec<(usize, Option<NameRange>)>,
}

impl Classes {
    /// Finds `class` bodies and assignments to `prototype`. Finds none if `source` cannot be lexed.
    pub fn scan(source: &[u8]) -> Self {
        let contains = |word: &[u8]| memchr::memmem::find(source, word).is_some();
        if !contains(b"class") && !contains(b"prototype") {
            return Self::default();
        }
        let (mut lexer, mut scan) = (Lexer::new(source), Scan::default());
        let (mut pattern, mut name) = (Pattern::None, None);
        // The last two tokens, the latest first.
        let mut recent = [(0, Token::Literal); 2];
        for (offset, token) in lexer.by_ref() {
            let body = match (pattern, token) {
                (
                    Pattern::Class | Pattern::ClassName | Pattern::PrototypeAssignment,
                    Token::Open(b'{'),
                ) => name.clone(),
                (_, Token::Open(b'{')) => scan
                    .headers
                    .pop_if(|(depth, _)| *depth == scan.bodies.len())
                    .and_then(|(_, name)| name),
                (Pattern::MemberFunction, Token::Open(b'(')) => {
                    scan.set_class(offset, name.clone());
                    None
                }
                _ => None,
            };
            pattern = match (pattern, token) {
                (Pattern::Class | Pattern::ClassName, Token::Word(b"extends")) => {
                    scan.headers.push((scan.bodies.len(), name.clone()));
                    Pattern::None
                }
                (_, Token::Word(b"class")) => {
                    // An unnamed class has the name of the variable that it is assigned to.
                    name = get_name_before(b'=', recent);
                    Pattern::Class
                }
                (Pattern::Class, Token::Word(_)) => {
                    name = get_name((offset, token));
                    Pattern::ClassName
                }
                (_, Token::Property(b"prototype")) => {
                    name = get_name_before(b'.', recent);
                    Pattern::Prototype
                }
                (Pattern::Prototype, Token::Operator(b'.'))
                | (Pattern::MemberAssignment, Token::Word(b"async"))
                | (Pattern::MemberFunction, Token::Word(_) | Token::Operator(b'*')) => pattern,
                (Pattern::Prototype, Token::Operator(b'=')) => Pattern::PrototypeAssignment,
                (Pattern::Prototype, Token::Property(_)) => Pattern::Member,
                (Pattern::Member, Token::Operator(b'=')) => Pattern::MemberAssignment,
                (Pattern::MemberAssignment, Token::Word(b"function")) => Pattern::MemberFunction,
                _ => Pattern::None,
            };
            match token {
                Token::Open(_) => {
                    scan.set_class(offset + 1, body.clone());
                    scan.bodies.push(body);
                }
                Token::Close(_) => {
                    scan.bodies.pop();
                    scan.set_class(offset + 1, scan.bodies.last().cloned().flatten());
                }
                _ => {}
            }
            if scan.bodies.len().max(scan.headers.len()) > MAX_DEPTH
                || scan.classes.boundaries.len() > MAX_BOUNDARIES
            {
                return Self::default();
            }
            recent = [(offset, token), recent[0]];
        }
        if lexer.is_balanced() && scan.headers.is_empty() { scan.classes } else { Self::default() }
    }

    /// Returns the class of the function whose parameters start at `offset`.
    pub fn find_class(&self, offset: u32) -> Option<NameRange> {
        let index =
            self.boundaries.partition_point(|&(start, _)| start <= offset).checked_sub(1)?;
        self.boundaries.get(index)?.1.clone()
    }
}

impl Scan {
    fn set_class(&mut self, offset: usize, name: Option<NameRange>) {
        let boundaries = &mut self.classes.boundaries;
        if boundaries.last().and_then(|(_, name)| name.as_ref()) != name.as_ref() {
            boundaries.push((offset as u32, name));
        }
    }
}

/// Returns the name that the `recent` tokens end with, if `operator` follows it.
fn get_name_before(operator: u8, recent: [(usize, Token); 2]) -> Option<NameRange> {
    let [(_, last), word] = recent;
    get_name(word).filter(|_| last == Token::Operator(operator))
}

fn get_name((offset, token): (usize, Token)) -> Option<NameRange> {
    match token {
        Token::Word(b"this") | Token::Property(b"exports" | b"default" | b"constructor") => None,
        Token::Word(word) | Token::Property(word) => {
            Some(offset as u32..(offset + word.len()) as u32)
        }
        _ => None,
    }
}
