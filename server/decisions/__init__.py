"""What a decision is, and how the types of decision model differ. tasks/decide/ runs them."""
