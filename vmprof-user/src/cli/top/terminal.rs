//! The terminal, taken over for the live view and given back however that ends.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::stdio;

use crate::format::top::{Line, Style};

pub enum Input {
    Key(KeyCode),
    Interrupt,
    Suspend,
}

pub struct Terminal {
    /// What is on the screen, and the width that it was drawn for.
    drawn: (Vec<Line>, usize),
}

impl Terminal {
    pub fn take_over() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let taken = Self { drawn: Default::default() };
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(taken)
    }

    /// It does nothing the second time.
    pub fn restore_terminal() {
        if terminal::is_raw_mode_enabled().unwrap_or(true) {
            // If these fail, the terminal is gone.
            let _ = terminal::disable_raw_mode();
            let _ = execute!(
                io::stdout(),
                cursor::Show,
                terminal::EnableLineWrap,
                terminal::LeaveAlternateScreen
            );
        }
    }

    pub fn draw(&mut self, screen: impl FnOnce(usize, usize) -> Vec<Line>) -> io::Result<()> {
        let (width, height) = terminal::size()?;
        let next = (screen(width.into(), height.into()), width.into());
        if next == self.drawn {
            return Ok(());
        }
        let mut bytes = Vec::new();
        for ((style, text), row) in next.0.iter().zip(0..) {
            let attribute = match style {
                Style::Plain => Attribute::Reset,
                Style::Heading => Attribute::Bold,
                Style::Selected => Attribute::Reverse,
            };
            queue!(bytes, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            queue!(bytes, SetAttribute(attribute), Print(text), SetAttribute(Attribute::Reset))?;
        }
        self.drawn = next;
        let mut stdout = io::stdout().lock();
        stdout.write_all(&bytes).and_then(|()| stdout.flush())
    }

    /// What is typed within `timeout`.
    pub fn read(&self, timeout: Duration) -> io::Result<Vec<Input>> {
        // crossterm would read a terminal that has hung up for ever, so the waiting is done here.
        let mut waiting = [PollFd::from_borrowed_fd(stdio::stdin(), PollFlags::IN)];
        let _ = rustix::event::poll(&mut waiting, Timespec::try_from(timeout).ok().as_ref());
        if waiting[0].revents().intersects(PollFlags::HUP | PollFlags::ERR) {
            return Ok(vec![Input::Interrupt]);
        }
        let mut inputs = Vec::new();
        while event::poll(Duration::ZERO)? {
            let Event::Key(key) = event::read()? else { continue };
            inputs.extend(match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('c'), true) => Some(Input::Interrupt),
                (KeyCode::Char('z'), true) => Some(Input::Suspend),
                (code, is_control) => (!is_control).then_some(Input::Key(code)),
            });
        }
        Ok(inputs)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        Self::restore_terminal();
    }
}

/// A command that `launch` starts neither reads the keys nor writes over the view.
pub fn hidden_from<T>(launch: impl FnOnce() -> T) -> io::Result<T> {
    type Replace = fn(BorrowedFd) -> rustix::io::Result<()>;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let streams: [(_, Replace); 2] = [
        (stdio::stdin(), |borrowed_fd| stdio::dup2_stdin(borrowed_fd)),
        (stdio::stderr(), |borrowed_fd| stdio::dup2_stderr(borrowed_fd)),
    ];
    let mut originals = Vec::new();
    for (stream, replace) in streams.into_iter().filter(|(stream, _)| stream.is_terminal()) {
        originals.push((stream.try_clone_to_owned()?, replace));
        replace(null.as_fd())?;
    }
    let launched = launch();
    originals.into_iter().try_for_each(|(original, replace)| replace(original.as_fd()))?;
    Ok(launched)
}
