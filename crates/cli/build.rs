fn main() {
    println!("cargo::rustc-link-arg={}", std::env::var("DEP_DQN_QNET_LINK_ARG").expect("dqn-qnet exports it"));
}
