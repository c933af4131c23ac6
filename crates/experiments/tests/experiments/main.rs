mod fake_dqn;
mod fixture;
mod report;
mod statistics;
mod sweep;
