//! Building blocks that several runtimes share.

mod address_history;
mod command_syntax;
mod intern;
mod retry;
mod unwind_rule;

pub use self::address_history::AddressHistory;
pub use self::command_syntax::{
    CommandSyntax, LaunchOptions, has_short_option, is_plain_word, is_size,
};
pub use self::intern::intern_static;
pub use self::retry::wait_for_collection_end;
pub use self::unwind_rule::UnwindRule;
