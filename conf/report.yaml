dir: null
