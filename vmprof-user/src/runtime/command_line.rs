//! Reduces a command line to the parts that identify a program and cannot hold a secret.

use super::registry::COMMAND_SYNTAXES;
use super::support::{CommandSyntax, is_plain_word};

const MAX_COMMAND_BYTES: usize = 4096;
/// Ends a command line from which something was removed.
const ELLIPSIS: &str = "…";
/// These set their process title to their own command line.
const PACKAGE_MANAGERS: [&str; 4] = ["npm", "npx", "pnpm", "yarn"];

/// Whether command lines are written as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ArgumentPolicy {
    /// Only the program, its entry point and VM options that cannot hold a secret are kept.
    #[default]
    Redact,
    Keep,
}

impl ArgumentPolicy {
    /// Formats `arguments`, which are a process's `argv`, or a title that it wrote over that.
    /// `executable` is the path of its binary, if that is known.
    pub fn format_command(self, arguments: &[String], executable: Option<&str>) -> String {
        let mut command = match self {
            Self::Keep => arguments.join(" "),
            Self::Redact => redact_command(arguments, executable),
        };
        command.truncate(command.floor_char_boundary(MAX_COMMAND_BYTES));
        command
    }
}

fn redact_command(arguments: &[String], executable: Option<&str>) -> String {
    let mut words: Vec<_> = arguments.iter().map(String::as_str).collect();
    // A title is one argument. It may be a description, or a command line joined with spaces.
    let mut is_description = false;
    if words.len() == 1 && Some(words[0]) != executable {
        words = words[0].split_whitespace().collect();
        is_description = words.first().is_some_and(|word| !is_program(word, executable));
    }
    let Some((&program, arguments)) = words.split_first() else { return String::new() };
    let mut selected = match find_syntax(program).or_else(|| find_syntax(executable?)) {
        _ if is_description => {
            arguments.iter().copied().take_while(|word| is_plain_word(word)).collect()
        }
        Some(syntax) => syntax.select_arguments(arguments),
        None => Vec::new(),
    };
    if selected.len() < arguments.len() {
        selected.push(ELLIPSIS);
    }
    selected.insert(0, program);
    selected.join(" ")
}

fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn find_syntax(program: &str) -> Option<&'static CommandSyntax> {
    let is_version = |character: char| character.is_ascii_digit() || character == '.';
    let name = get_file_name(program).split(is_version).next()?;
    COMMAND_SYNTAXES.iter().copied().flatten().find(|syntax| syntax.programs.contains(&name))
}

fn is_program(word: &str, executable: Option<&str>) -> bool {
    let is_launcher = find_syntax(word).is_some() && !word.ends_with(':');
    is_launcher
        || word.contains('/')
        || PACKAGE_MANAGERS.contains(&word)
        || executable.is_some_and(|path| get_file_name(path) == word)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::create_seeded_config;

    fn redact(command: &str, separator: char, executable: &str) -> String {
        let arguments: Vec<_> = command.split(separator).map(str::to_owned).collect();
        ArgumentPolicy::Redact.format_command(&arguments, Some(executable))
    }

    #[test]
    fn only_program_entry_point_and_safe_options_are_kept() {
        let cases = "\
            /usr/bin/java -Xmx2g -XX:+UseG1GC -Dpin=1234 -jar app.jar SECRET => /usr/bin/java -Xmx2g -XX:+UseG1GC -jar app.jar …
            java -cp SECRET -XX:OnError=SECRET -XX:MaxRAMPercentage=75.0 -server shop.Main => java -XX:MaxRAMPercentage=75.0 -server shop.Main …
            java -javaagent:a.jar=SECRET @SECRET --add-opens a/b=SECRET -m shop/shop.Main SECRET => java -m shop/shop.Main …
            java -Xint Main => java -Xint Main
            node lit.js --password=SECRET => node lit.js …
            node --max-old-space-size=4096 --import data:SECRET --expose-gc app.mjs SECRET => node --max-old-space-size=4096 --expose-gc app.mjs …
            node --future-option SECRET app.js => node --future-option …
            node -e SECRET SECRET.js => node …
            node --eval=SECRET SECRET => node …
            node server SECRET => node server …
            bun run app.ts SECRET => bun run app.ts …
            python3.11 -u -X SECRET -m shop.web SECRET => python3.11 -u -m shop.web …
            python -uc SECRET => python …
            python - SECRET => python …
            ruby -e SECRET => ruby …
            php -dkey=SECRET index.php => php index.php …
            /bin/sh -ec /SECRET => /bin/sh …
            bash ./start.sh SECRET => bash ./start.sh …
            squeak -vm-display-null Cuis.image SECRET => squeak Cuis.image …
            mysql -pSECRET shop => mysql …
            env KEY=SECRET java Main => env …";
        for (command, expected) in cases.lines().filter_map(|line| line.trim().split_once(" => ")) {
            assert_eq!(redact(command, ' ', "/bin/other"), expected);
        }
    }

    #[test]
    fn titles_keep_descriptions_but_not_arguments() {
        for (title, executable, expected) in [
            ("shop: worker 1", "/bin/node", "shop: worker 1"),
            ("php-fpm: pool www", "/sbin/php-fpm8.2", "php-fpm: pool www"),
            ("shop worker --key SECRET", "/bin/node", "shop worker …"),
            ("puma 6.4 (tcp://me:SECRET@db)", "/bin/ruby", "puma 6.4 …"),
            ("node app.js SECRET", "/bin/node", "node app.js …"),
            ("npm start SECRET", "/bin/node", "npm start …"),
            ("server SECRET", "/opt/server", "server …"),
            ("/opt/my shop/server", "/opt/my shop/server", "/opt/my shop/server"),
        ] {
            assert_eq!(redact(title, '\0', executable), expected);
        }
    }

    proptest! {
        #![proptest_config(create_seeded_config(256))]

        #[test]
        fn nothing_after_entry_point_is_kept(
            prefix in "java -jar a[.]jar|java -Xmx1g Main|node --jitless a[.]js|python3 -m a|other",
            arguments in vec("(-|--|-X|-jar |/|)SECRET(=1|.js|)", 1..4),
        ) {
            let command = format!("{prefix} {}", arguments.join(" "));
            prop_assert_eq!(redact(&command, ' ', ""), format!("{prefix} …"));
        }
    }
}
