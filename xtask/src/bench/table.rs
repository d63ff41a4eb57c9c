//! Figures by row and column, printed as Markdown.

/// Rows and columns keep the order in which they came.
#[derive(Default)]
pub struct Table {
    rows: Vec<String>,
    columns: Vec<&'static str>,
    figures: Vec<(usize, usize, f64)>,
}

impl Table {
    pub fn add(&mut self, row: &str, column: &'static str, read_proc_field: f64) {
        let row = index_in(&mut self.rows, row.to_owned());
        self.figures.push((row, index_in(&mut self.columns, column), read_proc_field));
    }

    /// Zero if there is none.
    pub fn highest(&self, row: &str, column: &str) -> f64 {
        let own = self
            .figures
            .iter()
            .filter(|figure| self.rows[figure.0] == row && self.columns[figure.1] == column);
        own.map(|entry| entry.2).fold(0.0, f64::max)
    }

    pub fn print(&self, title: &str) {
        println!("\n{title}\n\n| | {} |", self.columns.join(" | "));
        println!("|---|{}", "---|".repeat(self.columns.len()));
        for (row, name) in self.rows.iter().enumerate() {
            let cells: Vec<_> =
                (0..self.columns.len()).map(|value| self.cell(row, value)).collect();
            println!("| {name} | {} |", cells.join(" | "));
        }
    }

    fn cell(&self, row: usize, column: usize) -> String {
        let own = self.figures.iter().filter(|figure| (figure.0, figure.1) == (row, column));
        let mut figures: Vec<_> = own.map(|entry| entry.2).collect();
        figures.sort_by(f64::total_cmp);
        let Some(last) = figures.len().checked_sub(1) else { return String::new() };
        // With three figures, these are the extremes.
        let [low, median, high] = [last / 4, last / 2, last - last / 4].map(|value| figures[value]);
        let digits = match median.abs() {
            _ if last == 0 && self.columns[column].ends_with('%') => 2,
            _ if figures.iter().all(|figure| figure.fract() == 0.0) => 0,
            ..10.0 => 2,
            ..100.0 => 1,
            _ => 0,
        };
        let [low, median, high] = [low, median, high].map(|value| format!("{value:.digits$}"));
        if low == high { median } else { format!("{median} ({low} to {high})") }
    }
}

fn index_in<T: PartialEq>(list: &mut Vec<T>, entry: T) -> usize {
    list.iter().position(|list| *list == entry).unwrap_or_else(|| {
        list.push(entry);
        list.len() - 1
    })
}
