"""The rule files of Alchemy, Tuffy, ProbCog and pracmln."""
