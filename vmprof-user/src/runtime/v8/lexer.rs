//! Splits JavaScript into the tokens that determine its nesting.
//!
//! V8 has already parsed the source, so there are no errors to report. A full parser would build a
//! syntax tree of the whole script while samples are queued.

/// Longer regular expressions are not recognized, which keeps the lexer linear.
const MAX_REGEXP_BYTES: usize = 1 << 16;
const MAX_FAILED_REGEXPS: usize = 256;

/// Comments and white space are skipped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// An identifier, a keyword or a number.
    Word(&'a [u8]),
    /// A word after a dot, which is never a keyword.
    Property(&'a [u8]),
    /// A string, a regular expression or the end of a template.
    Literal,
    /// `(`, `[` or `{`; `$` for the start of a template's substitution.
    Open(u8),
    /// With the same byte as its `Open`.
    Close(u8),
    Operator(u8),
}

/// Yields each token with the offset at which it starts.
pub struct Lexer<'a> {
    source: &'a [u8],
    offset: usize,
    previous: Token<'a>,
    /// The open brackets, each with whether a statement follows its end, as after `if (…)`.
    brackets: Vec<(u8, bool)>,
    /// Whether a slash would start a regular expression.
    expects_operand: bool,
    is_in_template: bool,
    failed_regexps: usize,
    has_mismatch: bool,
}

impl<'a> Lexer<'a> {
    /// `source` has one byte for each UTF-16 code unit.
    pub fn new(source: &'a [u8]) -> Self {
        let mut lexer = Self {
            source,
            offset: 0,
            previous: Token::Operator(b';'),
            brackets: Vec::new(),
            expects_operand: true,
            is_in_template: false,
            failed_regexps: 0,
            has_mismatch: false,
        };
        if source.starts_with(b"#!") {
            lexer.skip_line();
        }
        lexer
    }

    /// Whether all brackets matched. If not, a slash was misread, and the tokens are unreliable.
    pub fn is_balanced(&self) -> bool {
        self.brackets.is_empty() && !self.has_mismatch
    }

    fn get_rest(&self) -> &'a [u8] {
        self.source.get(self.offset..).unwrap_or_default()
    }

    fn skip_line(&mut self) {
        let rest = self.get_rest();
        self.offset += memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
    }

    /// Moves past the next unescaped `first` or `second`, and returns it.
    fn skip_past(&mut self, first: u8, second: u8) -> Option<u8> {
        loop {
            let rest = self.get_rest();
            let Some(index) = memchr::memchr3(first, second, b'\\', rest) else {
                (self.offset, self.has_mismatch) = (self.source.len(), true);
                return None;
            };
            let byte = *rest.get(index)?;
            self.offset += index + 1;
            if byte != b'\\' {
                return Some(byte);
            }
            self.offset += 1;
        }
    }

    fn read_template_text(&mut self) -> Token<'a> {
        self.is_in_template = false;
        while self.skip_past(b'`', b'$') == Some(b'$') {
            if self.get_rest().starts_with(b"{") {
                self.offset += 1;
                self.brackets.push((b'$', false));
                return Token::Open(b'$');
            }
        }
        Token::Literal
    }

    fn read_regexp(&mut self) -> Token<'a> {
        let (mut is_in_class, mut is_escaped) = (false, false);
        for (index, &byte) in self.get_rest().iter().take(MAX_REGEXP_BYTES).enumerate() {
            match byte {
                b'\n' | b'\r' => break,
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'[' | b']' => is_in_class = byte == b'[',
                b'/' if !is_in_class => {
                    self.offset += index + 1;
                    return Token::Literal;
                }
                _ => {}
            }
        }
        self.failed_regexps += 1;
        Token::Operator(b'/')
    }

    /// Returns the token that starts with `byte`, which has been consumed.
    fn read_token(&mut self, byte: u8) -> Token<'a> {
        let expected_operand = std::mem::replace(&mut self.expects_operand, false);
        let token = match byte {
            _ if is_word_byte(byte) => return self.read_word(),
            b'"' | b'\'' => {
                self.skip_past(byte, byte);
                Token::Literal
            }
            b'`' => self.read_template_text(),
            b'/' if expected_operand && self.failed_regexps < MAX_FAILED_REGEXPS => {
                self.read_regexp()
            }
            b'(' | b'[' | b'{' => {
                let is_condition =
                    matches!(self.previous, Token::Word(b"if" | b"while" | b"for" | b"with"));
                self.brackets.push((byte, byte == b'{' || byte == b'(' && is_condition));
                Token::Open(byte)
            }
            b')' | b']' | b'}' => {
                let (open, precedes_statement) = self.brackets.pop().unwrap_or_default();
                self.has_mismatch |=
                    !matches!((open, byte), (b'(', b')') | (b'[', b']') | (b'{' | b'$', b'}'));
                self.is_in_template = open == b'$';
                self.expects_operand = precedes_statement;
                return Token::Close(open);
            }
            // An increment leaves the state as it was.
            b'+' | b'-' if self.get_rest().first() == Some(&byte) => {
                self.offset += 1;
                self.expects_operand = expected_operand;
                return Token::Operator(byte);
            }
            b'.' if self.get_rest().starts_with(b"..") => {
                self.offset += 2;
                Token::Operator(b',')
            }
            _ => Token::Operator(byte),
        };
        self.expects_operand = token != Token::Literal;
        token
    }

    fn read_word(&mut self) -> Token<'a> {
        self.offset -= 1;
        let rest = self.get_rest();
        let (word, _) =
            rest.split_at(rest.iter().position(|&byte| !is_word_byte(byte)).unwrap_or(rest.len()));
        self.offset += word.len();
        if self.previous == Token::Operator(b'.') {
            return Token::Property(word);
        }
        self.expects_operand = matches!(
            word,
            b"return"
                | b"typeof"
                | b"case"
                | b"in"
                | b"instanceof"
                | b"void"
                | b"delete"
                | b"throw"
                | b"new"
                | b"else"
                | b"do"
                | b"yield"
                | b"await"
                | b"default"
        );
        Token::Word(word)
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = (usize, Token<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_in_template {
            let start = self.offset;
            self.previous = self.read_template_text();
            self.expects_operand = self.previous != Token::Literal;
            return Some((start, self.previous));
        }
        loop {
            let start = self.offset;
            match *self.get_rest() {
                [] => return None,
                [0..=b' ', ..] => self.offset += 1,
                [b'/', b'/', ..] => self.skip_line(),
                [b'/', b'*', ref rest @ ..] => {
                    self.offset += 4 + memchr::memmem::find(rest, b"*/").unwrap_or(rest.len());
                }
                [byte, ..] => {
                    self.offset += 1;
                    self.previous = self.read_token(byte);
                    return Some((start, self.previous));
                }
            }
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'#' | b'\\' | 0x80..)
}

/// Returns the byte that stands for the UTF-16 code unit `unit` in the lexer's input.
pub fn narrow_code_unit(unit: u16) -> u8 {
    match unit {
        0..0x80 => unit as u8,
        0x2028 | 0x2029 => b'\n',
        0xa0 | 0x1680 | 0x2000..=0x200a | 0x202f | 0x205f | 0x3000 | 0xfeff => b' ',
        _ => 0x80,
    }
}
