//! Draws an index in proportion to its weight.

/// Wide nodes keep a draw to a few cache lines.
const FAN: usize = 16;

/// Each sum is recomputed from its children and never adjusted, so rounding errors do not build up.
pub struct SumTree {
    leaves: Vec<f32>,
    /// From the leaves' parents up to the root.
    sums: Vec<Vec<f64>>,
}

impl SumTree {
    /// Weights past the end of `leaves` are 0.
    pub fn new(capacity: usize, leaves: &[f32]) -> Self {
        let mut tree = Self { leaves: vec![0.0; capacity], sums: vec![vec![0.0; capacity.div_ceil(FAN)]] };
        while let Some(width @ 2..) = tree.sums.last().map(Vec::len) {
            tree.sums.push(vec![0.0; width.div_ceil(FAN)]);
        }
        tree.leaves[..leaves.len()].copy_from_slice(leaves);
        (0..leaves.len()).step_by(FAN).for_each(|index| tree.set(index, leaves[index]));
        tree
    }

    pub fn leaves(&self) -> &[f32] {
        &self.leaves
    }

    pub fn total(&self) -> f64 {
        self.sums[self.sums.len() - 1][0]
    }

    pub fn set(&mut self, index: usize, weight: f32) {
        self.leaves[index] = weight;
        let mut node = index / FAN;
        self.sums[0][node] = children(&self.leaves, node).iter().map(|&leaf| f64::from(leaf)).sum();
        for level in 1..self.sums.len() {
            node /= FAN;
            self.sums[level][node] = children(&self.sums[level - 1], node).iter().sum();
        }
    }

    /// The index at which the running sum passes `mass`. It never has weight 0, unless all have.
    pub fn find(&self, mut mass: f64) -> usize {
        let mut node = 0;
        for level in self.sums.iter().rev().skip(1) {
            node = node * FAN + pick(children(level, node), &mut mass);
        }
        node * FAN + pick(children(&self.leaves, node), &mut mass)
    }
}

fn children<T>(level: &[T], parent: usize) -> &[T] {
    &level[parent * FAN..level.len().min((parent + 1) * FAN)]
}

fn pick<T: Copy + Into<f64>>(weights: &[T], mass: &mut f64) -> usize {
    for (index, &weight) in weights.iter().enumerate() {
        if *mass < weight.into() {
            return index;
        }
        *mass -= weight.into();
    }
    // Rounding carried the mass past the end.
    *mass = f64::INFINITY;
    weights.iter().rposition(|&weight| weight.into() > 0.0).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use rand::{RngExt, SeedableRng};

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded(128))]

        #[test]
        fn draws_agree_with_a_linear_scan_at_any_capacity(weights in vec(0u8..4, 1..700), spare in 0usize..40) {
            let leaves: Vec<f32> = weights.iter().map(|&weight| f32::from(weight)).collect();
            let tree = SumTree::new(leaves.len() + spare, &leaves);
            let owners = weights.iter().enumerate().flat_map(|(index, &weight)| std::iter::repeat_n(index, weight.into()));
            for (mass, owner) in owners.clone().enumerate() {
                prop_assert_eq!(tree.find(mass as f64), owner);
            }
            if let Some(last) = owners.last() {
                prop_assert_eq!(tree.find(tree.total()), last);
            }
        }
    }

    #[test]
    fn the_root_equals_its_leaves_after_ten_million_updates() {
        let (mut tree, mut rng) = (SumTree::new(1000, &[]), rand_pcg::Pcg64::seed_from_u64(1));
        for _ in 0..10_000_000 {
            tree.set(rng.random_range(0..1000), f32::from_bits(rng.random_range(1e-9f32.to_bits()..1e9f32.to_bits())));
        }
        (0..1000).for_each(|index| tree.set(index, (index % 2) as f32));
        assert_eq!(tree.total(), 500.0);
    }
}
