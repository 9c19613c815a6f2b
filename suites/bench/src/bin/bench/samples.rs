/// Measurements by name, in the order of their first round.
#[derive(Default)]
pub struct Samples(Vec<(String, Vec<f64>)>);

impl Samples {
    pub fn add(&mut self, name: &str, value: f64) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, values)) => values.push(value),
            None => self.0.push((name.to_owned(), vec![value])),
        }
    }

    fn sorted(&self, name: &str) -> Vec<f64> {
        let mut values = self.0.iter().find(|(known, _)| known == name).unwrap().1.clone();
        values.sort_by(f64::total_cmp);
        values
    }

    pub fn median(&self, name: &str) -> f64 {
        let values = self.sorted(name);
        f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
    }

    pub fn print(&self) {
        for (name, _) in &self.0 {
            let values = self.sorted(name);
            let (least, most, count) = (values[0], values[values.len() - 1], values.len());
            println!("  {name:40} {:8.3}  ({least:.3} to {most:.3}, {count} rounds)", self.median(name));
        }
    }

    /// Prints the ratio of two medians.
    pub fn ratio(&self, above: &str, below: &str, target: &str) {
        println!("  {above} / {below} = {:.2}  (target: {target})", self.median(above) / self.median(below));
    }
}
