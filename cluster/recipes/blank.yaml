# What eval, infer and serve start from where no SOURCE is a run. They use neither of these keys.
model: unused
data: {train: [claims]}
