//! What the user chose to send besides the profile.

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// They take the place of those that vmprof found.
    pub resource_attributes: Vec<(String, String)>,
    /// Command lines may hold secrets, so the conventions leave them out by default.
    pub has_command_lines: bool,
}
